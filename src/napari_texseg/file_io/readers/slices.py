"""Read a directory of slices as one image: a DICOM series, or sequentially numbered files."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.errors import InputError, convert_read_errors
from ...core.image.raster import Region
from ..calibration import convert_to_common_unit
from ..refs import ImageRef, get_natural_sort_key
from .formats import detect_format, get_reader, is_image
from .stored import FileArray, StoredImage, build_image_refs, compute_slice_spacing

_NUMBER_PATTERN = re.compile(r"[0-9]+(?:\.[0-9]+)?")
_Z_PREFIX_PATTERN = re.compile(r"(?<![a-z])(z|slice)[-_ =]?$")


class SliceSeries(NamedTuple):
    """The ordered files of a stack. `depths` are in millimetres, and empty except for DICOM."""

    title: str
    files: list[Path]
    depths: list[float]


def find_slice_series(directory: Path) -> list[SliceSeries]:
    """Return the DICOM series in `directory`, followed by its sequences of numbered files."""
    visible_paths = (path for path in directory.iterdir() if not path.name.startswith("."))
    files = [path for path in visible_paths if path.is_file() and is_image(path)]
    files.sort(key=get_natural_sort_key)
    dicom_files = [path for path in files if is_dicom(path)]
    all_series = []
    if dicom_files:
        # `get_reader` reports a missing pydicom with its install command.
        reader: Any = get_reader(dicom_files[0])
        all_series = [SliceSeries(*volume) for volume in reader.group_volumes(dicom_files)]
    volume_files = {path for series in all_series for path in series.files}
    files_by_pattern = defaultdict(list)
    for path in files:
        if path not in volume_files:
            files_by_pattern[_NUMBER_PATTERN.sub("#", path.stem + path.suffix.lower())].append(path)
    for pattern, paths in files_by_pattern.items():
        stacks = _split_stacks(paths) if len(paths) > 1 else []
        for stack in stacks:
            title = stack[0].name if len(stacks) > 1 else pattern
            all_series.append(SliceSeries(title, stack, []))
    if files and not all_series:
        return [SliceSeries("", files, [])]
    return all_series


def _parse_file_numbers(files: Sequence[Path]) -> tuple[NDArray[np.float64], int]:
    """Return a row of the numbers in the name of each of `files`, and the slice index's column.

    That column is the one after a Z prefix, or else the one with the most distinct values.
    """
    numbers = np.array([["0", *_NUMBER_PATTERN.findall(file.name)] for file in files], float)
    value_counts = [len(set(column)) for column in numbers.T]
    prefixes = ["", *_NUMBER_PATTERN.split(files[0].name.lower())]
    is_z = [
        count > 1 and bool(_Z_PREFIX_PATTERN.search(prefix))
        for count, prefix in zip(value_counts, prefixes, strict=False)
    ]
    slice_column = max(
        range(len(value_counts)), key=lambda column: (is_z[column], value_counts[column], column)
    )
    return numbers, slice_column


def _split_stacks(files: list[Path]) -> list[list[Path]]:
    """Split `files` where the slice index restarts, as it does for each specimen or channel."""
    numbers, slice_column = _parse_file_numbers(files)
    stacks = defaultdict(list)
    first_indices: dict[tuple[float, ...], float] = {}
    for file, row in zip(files, numbers, strict=True):
        stack_key = tuple(np.delete(row, slice_column))
        stacks[stack_key].append(file)
        first_indices.setdefault(stack_key, row[slice_column])
    return list(stacks.values()) if len(set(first_indices.values())) == 1 else [files]


def _describe_numbering_gaps(files: Sequence[Path]) -> tuple[str, ...]:
    """Return a note if the slice indices of `files` have a constant step with a few exceptions."""
    if len(files) < 4 or len({len(_NUMBER_PATTERN.findall(file.name)) for file in files}) > 1:
        return ()
    numbers, slice_column = _parse_file_numbers(files)
    steps = np.diff(numbers[:, slice_column])
    gaps = np.flatnonzero(~np.isclose(steps, np.median(steps)))
    if not 0 < len(gaps) < len(steps) / 2:
        return ()
    return (f"Its file numbers jump after {files[gaps[0]].name}. Slices may be missing.",)


def is_dicom(path: Path) -> bool:
    """Return whether `path` is a DICOM file."""
    file_format = detect_format(path) if path.is_file() else None
    return file_format is not None and file_format.module == "dicom"


def list_series(path: Path) -> list[ImageRef]:
    """List the stacks in the directory `path`."""
    return build_image_refs(path, (series.title for series in find_slice_series(path)))


def open_image(path: Path, series: int) -> StoredImage:
    """Open stack `series` of the directory `path`, with the calibration of its first slice."""
    _, files, depths = find_slice_series(path)[series]
    first = open_slice(files[0])
    calibration = first.calibration
    slice_shape = first.levels[0].shape
    dtype = first.levels[0].dtype
    slice_count = len(depths) if depths else len(files)
    time_count = len(files) // slice_count
    leading_shape = (slice_count,) if time_count == 1 else (time_count, slice_count)
    axes = calibration.axes or ("YX" if len(slice_shape) == 2 else None)
    if axes is not None:
        leading_axes = "T" if "Z" in axes else "TZ"[-len(leading_shape) :]
        axes = leading_axes + axes
    lengths = {
        axis: (size, calibration.unit or "") for axis, size in calibration.pixel_size.items()
    }
    notes = calibration.notes
    if depths:
        spacing, spacing_notes = compute_slice_spacing(depths)
        lengths["Z"] = (spacing, "mm")
        notes += spacing_notes
    else:
        notes += _describe_numbering_gaps(files)
    names = np.reshape([file.name for file in files], leading_shape)
    read_block = partial(_read_block, names, slice_shape, dtype)
    pixels = FileArray(path, (*leading_shape, *slice_shape), dtype, read_block, len(leading_shape))
    sizes, unit = convert_to_common_unit(lengths)
    stack = first.replace_calibration(
        shape=pixels.shape, axes=axes, pixel_size=sizes, unit=unit, notes=notes
    )
    return replace(stack, levels=[pixels], files=tuple(files), may_be_planes=False)


def open_slice(path: Path) -> StoredImage:
    """Open the first image of the file `path`."""
    with convert_read_errors(path):
        return get_reader(path).open_image(path, 0)


def _read_block(
    names: NDArray[np.str_],
    shape: Sequence[int],
    dtype: np.dtype[Any],
    directory: Path,
    index: tuple[int, ...],
    region: Region,
) -> NDArray[Any]:
    name = str(names[index])
    pixels = open_slice(directory / name).levels[0]
    if pixels.shape != shape or not np.can_cast(pixels.dtype, dtype):
        raise InputError(
            f"{name} is {pixels.dtype} of shape {pixels.shape}, but the first slice is "
            f"{dtype} of shape {shape}. Move it out of the directory"
        )
    return np.asarray(pixels[region])
