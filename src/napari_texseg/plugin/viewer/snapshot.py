"""An immutable copy of the state of image layers, which a worker reads without the viewer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from napari.layers import Image

import napari_texseg as ts

from ...core.errors import InputError
from ...core.image.raster import Array, Raster
from ...file_io.calibration import Calibration
from ...file_io.masks import apply_masks
from ...file_io.pyramids import pyramid
from ...file_io.refs import ImageRef
from ..state.tiled_image import contains_image
from .description import LayerDescription, get_source_file
from .layer_data import is_original_array

_EDITABLE_READ_OPTIONS = ("axes", "spacing", "unit", "level", "keep_bar")
# The prefix "file :: " that readers add to a layer name, and napari's suffix " [1]".
_NAME_DECORATION = re.compile(r"^.*:: ?| \[\d+\]$")


@dataclass(frozen=True, eq=False)
class LayerSnapshot:
    """The selected image with the options that the user has entered for it.

    Attributes
    ----------
    name
        The name of the first layer.
    file
        The source file, if one layer shows all of it.
    pyramids
        The pyramid levels of each layer.
    channel_names
        One name for each layer, if the layers are named channels.
    description
        The axes and the pixel size.
    options
        Only the read options that differ from the file's metadata, so that other files keep their
        own pixel size.
    mask
        The mask from the selected mask layer, or None.
    """

    name: str
    file: ImageRef | None
    pyramids: list[list[Array]]
    channel_names: Sequence[str] | None
    description: LayerDescription
    options: ts.io.ReadOptions
    mask: Array | None

    @classmethod
    def from_layers(
        cls,
        layers: Sequence[Image],
        description: LayerDescription,
        mask: Array | None,
        level: int | None,
        keep_bar: bool,
    ) -> LayerSnapshot:
        """Return a snapshot of `layers`. `level` and `keep_bar` are as in `ReadOptions`."""
        calibration = description.calibration or Calibration((), None)
        is_default_axes = description.axes in (calibration.axes, "YX", "YXS")
        file_size = calibration.get_spacing(description.axes), calibration.unit
        layer_size = description.spacing, description.unit
        overrides_size = bool(description.unit) and layer_size != file_size
        options = ts.io.ReadOptions(
            axes=None if is_default_axes else description.axes,
            spacing=description.spacing if overrides_size else None,
            unit=description.unit if overrides_size else None,
            level=level,
            keep_bar=keep_bar,
        )
        is_whole_file = len(layers) == 1 and description.calibration is not None
        return cls(
            name=layers[0].name,
            file=get_source_file(layers[0]) if is_whole_file else None,
            pyramids=[list(layer.data) if layer.multiscale else [layer.data] for layer in layers],
            channel_names=infer_channel_names(layers),
            description=description,
            options=options,
            mask=mask,
        )

    def add_to_study(self, study: ts.Study, ref: ImageRef | None) -> tuple[ts.Study, ImageRef]:
        """Return `study` with this image, and the image's reference in it.

        If `study` contains `ref`, that image is updated and keeps its strokes and edits.
        """
        levels = self._build_in_memory_levels()
        if ref is None or not contains_image(study, ref):
            study, ref = self._insert_image(study, levels)
        image = study[ref]
        changes = {
            name: getattr(self.options, name)
            for name in _EDITABLE_READ_OPTIONS
            if getattr(self.options, name) != getattr(image.read, name)
        }
        if changes or levels != image.held or self.mask is not None:
            read_options = replace(image.read, **changes) if changes else image.read
            mask = image.mask if self.mask is None else self.mask
            study = study.with_image(ref, read=read_options, held=levels, mask=mask)
        return study, image.ref

    def _insert_image(
        self, study: ts.Study, levels: tuple[Raster, ...] | None
    ) -> tuple[ts.Study, ImageRef]:
        from ...workflows.study import editing

        name_ref = ImageRef(Path(self.name))
        if not levels:
            ref = self.file or name_ref
            return study.with_document(editing.add_images(study.document, [ref], self.options)), ref
        # A reopened study has no pixels for its in-memory images, so match them by name.
        if any(image.ref == name_ref and image.held is None for image in study.images):
            return study, name_ref
        study = study.with_document(editing.add_in_memory_image(study.document, self.name, levels))
        return study, study.images[-1].ref

    def _build_in_memory_levels(self) -> tuple[Raster, ...] | None:
        """Return the pyramid levels, or None if reading the file gives the same image."""
        description = self.description
        calibration = description.calibration
        arrays = self.pyramids[0]
        axes = description.axes
        if file_levels := self._read_file_if_unchanged():
            if file_levels[0].spacing == Raster.of(arrays[0], axes, description.spacing).spacing:
                return None
            arrays = [level.data for level in file_levels]
        elif len(self.pyramids) > 1:
            arrays = [_stack_channels(level) for level in zip(*self.pyramids, strict=True)]
            axes = "C" + axes
        names = self.channel_names
        if calibration and len(self.pyramids) == 1 and calibration.axes == axes:
            names = calibration.channel_names
        levels = pyramid(arrays, axes, description.spacing, description.unit, channel_names=names)
        return apply_masks(levels, None, None, calibration, self.options.keep_bar)

    def _read_file_if_unchanged(self) -> tuple[Raster, ...] | None:
        """Return the file's levels as the CLI reads them, or None if the layer's pixels differ."""
        from napari_builtins.io import magic_imread

        arrays = self.pyramids[0]
        calibration = self.description.calibration
        if self.file is None or calibration is None:
            return None
        try:
            levels = ts.io.read_image(self.file, self.options).levels
        except InputError:
            return None
        if [level.data.shape for level in levels] != [array.shape for array in arrays]:
            return None
        if not isinstance(arrays[0], np.ndarray):
            # Lazy arrays are too large to compare by value, so compare them by identity.
            is_unchanged = all(is_original_array(array, self.file) for array in arrays)
        elif np.array_equal(arrays[0], levels[0].data, equal_nan=True):
            is_unchanged = True
        else:
            # napari's reader does not recode pixel values as ours does.
            is_unchanged = calibration.is_recoded and np.array_equal(
                arrays[0], magic_imread(self.file.path)
            )
        return levels if is_unchanged else None


def infer_channel_names(layers: Sequence[Image]) -> list[str] | None:
    """Return the names of `layers` without added prefixes and suffixes, if they are distinct."""
    names = [_NAME_DECORATION.sub("", layer.name).strip() for layer in layers]
    file = get_source_file(layers[0])
    if file is not None:
        names = [name.removeprefix(file.stem).strip(" _-:") for name in names]
    are_distinct = len(set(names) - {""}) == len(layers)
    return names if len(layers) > 1 and are_distinct else None


def _stack_channels(channels: Sequence[Array]) -> Array:
    stacked: Array
    if not all(isinstance(channel, np.ndarray) for channel in channels):
        import dask.array

        stacked = dask.array.stack([dask.array.asarray(channel) for channel in channels])
    elif any(np.ma.is_masked(channel) for channel in channels):
        stacked = np.ma.stack(channels)
    else:
        stacked = np.stack(channels)
    return stacked
