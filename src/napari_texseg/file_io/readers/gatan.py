"""Read Gatan DigitalMicrograph files (DM3 and DM4) with RosettaSciIO."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rsciio.digitalmicrograph import file_reader

from ...core.image.raster import Region
from ...core.image.units import UNITS, normalise_unit
from ..refs import ImageRef
from .stored import FileArray, StoredImage, build_image_refs, build_stored_image, open_cached


def list_series(path: Path) -> list[ImageRef]:
    """List the images in `path`. Spectra and line profiles are excluded, as are thumbnails."""
    signals = open_cached(_open_signals, path)
    refs = build_image_refs(path, (signal["metadata"]["General"]["title"] for signal in signals))
    # If there is no image, `open_image` reports what the file contains.
    return [ref for ref, signal in zip(refs, signals, strict=True) if _is_image(signal)] or refs


def open_image(path: Path, series: int) -> StoredImage:
    """Open image `series` of `path`. The energies of a spectrum image are its channels."""
    signal = open_cached(_open_signals, path)[series]
    data = signal["data"]
    axes = signal["axes"]
    letters = [_get_axis_letter(axis) for axis in axes]
    lengths = {
        letter: (np.float32(axis["scale"]), axis["units"])
        for letter, axis in zip(letters, axes, strict=True)
    }
    spatial_lengths = {letter: lengths[letter] for letter in "ZYX" if letter in lengths}
    pixels = FileArray(path, data.shape, data.dtype, partial(_read_block, series))
    letters += ["S"] * (data.ndim - len(axes))
    return build_stored_image([pixels], letters, spatial_lengths)


def _is_image(signal: dict[str, Any]) -> bool:
    return {"Y", "X"} <= {_get_axis_letter(axis) for axis in signal["axes"] if axis["size"] > 1}


def _get_axis_letter(axis: dict[str, Any]) -> str:
    if axis["name"] in ("Energy", "Energy loss", "Wavelength") or axis["units"] in ("eV", "keV"):
        return "C"
    if axis["name"] == "z" and normalise_unit(axis["units"]) not in UNITS:
        return "T"
    return str(axis["name"]).upper()


def _open_signals(path: Path) -> list[dict[str, Any]]:
    signals: list[dict[str, Any]]
    try:
        signals = file_reader(str(path), lazy=True)
    except ValueError:  # RosettaSciIO cannot read RGB data lazily
        signals = file_reader(str(path))
    for signal in signals:
        if signal["data"].dtype.names:  # the fourth byte is padding, not alpha
            signal["data"] = np.stack([signal["data"][colour] for colour in "RGB"], -1)
    return signals


def _read_block(series: int, path: Path, index: tuple[int, ...], region: Region) -> NDArray[Any]:
    block = open_cached(_open_signals, path)[series]["data"][region]
    if isinstance(block, np.ndarray):
        return block
    return np.asarray(block.compute(scheduler="synchronous"))
