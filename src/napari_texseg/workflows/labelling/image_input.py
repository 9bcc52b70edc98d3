"""One input image with its read options and annotations."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...core.image.raster import Raster
from ...core.sparse_labels import SparseLabels
from ...file_io.calibration import Calibration
from ...file_io.images import (
    DEFAULT_READ_OPTIONS,
    ImageFile,
    ReadOptions,
    convert_volume_to_planes,
    read_image,
)
from ...file_io.masks import CropMask, apply_masks
from ...file_io.refs import ImageRef
from ...segmentation.model import TextureModel


@dataclass(frozen=True, eq=False)
class ImageInput:
    """One image, its read options and its annotations.

    Attributes
    ----------
    ref, read
        The image's location, and its axes, pixel size, crop and mask file.
    strokes, mask, edits
        The hints, the pixels to include, and manual changes to the result. Each has the label
        shape of some pyramid level. `mask` takes precedence over ``read.mask``.
    group
        The treatment or site that the image belongs to.
    held
        In-memory pyramid levels, which are used instead of a file.
    """

    ref: ImageRef
    read: ReadOptions = DEFAULT_READ_OPTIONS
    strokes: SparseLabels | None = None
    mask: SparseLabels | None = None
    edits: SparseLabels | None = None
    group: str = ""
    held: tuple[Raster, ...] | None = field(default=None, repr=False)

    @property
    def path(self) -> Path:
        """The file's path, with the series index appended if the file has several images."""
        path = self.ref.path
        if self.ref.series is None:
            return path
        return path.with_name(f"{path.name} [{self.ref.series}]")

    @property
    def pixel_key(self) -> Hashable:
        """A value that changes when the pixel source or the mask is replaced."""
        mask_digest = None if self.mask is None else self.mask.digest
        return self.ref, self.read, mask_digest, self.held

    @property
    def may_be_sliced(self) -> bool:
        """Whether a 2D model may label it slice by slice, as one file often mixes 2D and 3D."""
        return self.ref.series is not None and self.read.axes is None

    def slice_for_model(self, model: TextureModel | None, image: ImageFile) -> ImageFile:
        """Return the opened `image`, as separate planes if it is 3D and `model` is 2D."""
        if model is None or not self.may_be_sliced:
            return image
        model_axis_count = model.predictor.clusters.extractor.signature.n_axes
        if model_axis_count < len(image.raster.shape):
            return convert_volume_to_planes(image)
        return image

    def open(self, lazy: bool | None = None) -> ImageFile:
        """Return the image with its mask applied. `lazy` is as in `read_image`."""
        if self.held is None:
            options = self.read if self.mask is None else replace(self.read, mask=self.mask)
            return read_image(self.ref, options, lazy=lazy)
        calibration = Calibration(self.held[0].data.shape, self.held[0].axes)
        held = apply_masks(self.held, None, keep_bar=self.read.keep_bar)
        pairs = zip(apply_masks(held, self.mask), held, strict=True)
        levels = tuple(_intersect_masks(masked, original) for masked, original in pairs)
        return ImageFile(self.ref, calibration, levels)


def _intersect_masks(masked: Raster, original: Raster) -> Raster:
    """Return `masked`, restricted to the mask of `original` as well."""
    if original.mask is None or masked.mask is None or masked is original:
        return masked
    axes = list(range(len(masked.label_shape)))
    masks = [(mask, axes[-mask.ndim :]) for mask in (masked.mask, original.mask)]
    return replace(masked, mask=CropMask(masked, {}, masks))
