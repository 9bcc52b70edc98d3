"""Fit one model to many files, with only a few of them in memory."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from ...core.errors import InputError
from ...core.image.lazy import CroppedArray
from ...core.image.raster import Raster
from ...core.image.signature import ImageSignature, is_too_fine
from ...core.lazy_sequence import LazySequence
from ...core.parallel import Progress, scale_progress
from ...file_io.images import (
    DEFAULT_READ_OPTIONS,
    MAX_BYTES_IN_MEMORY,
    ImageFile,
    ReadOptions,
    read_mask,
)
from ...file_io.masks import CropMask
from ...file_io.pyramids import convert_spacing_unit, validate_pyramid_level
from ...file_io.refs import ImageRef
from ...segmentation.diagnostics import diagnose_images
from ...segmentation.model import TextureModel
from ...segmentation.pipeline import fit
from ...segmentation.settings import MIN_SCALE, Settings, resolve_settings
from ..labelling.image_input import ImageInput
from ..labelling.jobs import describe_finding
from .inputs import Inputs, discover_images
from .workers import ImageError, Workers

_MAX_PIXEL_SIZE_RATIO = 4
"""An image whose pixel size exceeds this multiple of the median is an overview, and is excluded."""
_ASSUMED_SCALE = 128
"""The texture scale that is assumed before it is estimated. Estimates are seldom larger."""


@dataclass(frozen=True)
class FittedFiles:
    """The result of `fit_files`.

    Attributes
    ----------
    model, paths
        The model, and the images that it was fitted to.
    failures
        The reason for each image that was excluded.
    skipped
        The entries of the input directories and patterns that are not images.
    notes
        Warnings about the images, such as a difference in exposure.
    """

    model: TextureModel
    paths: tuple[Path, ...]
    failures: dict[Path, str]
    skipped: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()


def fit_files(
    inputs: Inputs,
    settings: Settings | None = None,
    options: ReadOptions = DEFAULT_READ_OPTIONS,
    *,
    like: Raster | None = None,
    progress: Progress | None = None,
) -> FittedFiles:
    """Fit one model to image files, at one physical scale.

    Images that are unreadable, blank, or differ from most in axes or channels are excluded.

    Parameters
    ----------
    inputs
        Files, directories and glob patterns.
    settings
        The settings of the fit. The default is ``Settings()``.
    options
        How to read each image.
    like
        The image in whose pixels ``settings.scale`` is given, if pixel sizes differ. The default
        is the coarsest image.
    progress
        Called with a stage name and the completed fraction. Raise from it to cancel.

    Returns
    -------
    FittedFiles
        The model, and the images that were used and excluded.

    Examples
    --------
    >>> from PIL import Image
    >>> Image.fromarray(ts.synthetic.halves()[0]).save("halves.png")
    >>> ts.io.fit_files("halves.png", ts.Settings(scale=12)).model.scale
    12.0
    """
    refs, skipped = discover_images(inputs, options)
    options = replace(options, mask=read_mask(options))
    fitted = fit_inputs([ImageInput(ref, options) for ref in refs], settings, like, progress)
    return replace(fitted, skipped=tuple(skipped))


def fit_inputs(
    inputs: Sequence[ImageInput],
    settings: Settings | None,
    like: Raster | None,
    progress: Progress | None,
    opened_images: dict[ImageRef, ImageFile] | None = None,
) -> FittedFiles:
    """Fit to `inputs` as `fit_files` does. Add the images that fit in memory to `opened_images`."""
    prepared = prepare_fit(inputs, settings, like, scale_progress(progress, 0, 0.2), opened_images)
    fit_progress = scale_progress(progress, 0.2, 1)
    model = fit(prepared.rasters, settings=prepared.settings, progress=fit_progress)
    notes = _describe_exposure_differences(prepared)
    return FittedFiles(model, prepared.paths, prepared.failures, notes=notes)


def _describe_exposure_differences(prepared: PreparedFit) -> tuple[str, ...]:
    """Return a note if the images differ by a gain and an offset that the fit leaves unchanged."""
    if prepared.settings.match_exposure:
        return ()
    findings = diagnose_images(prepared.rasters, channels=prepared.settings.channels)
    return tuple(map(describe_finding, findings))


class PreparedFit(NamedTuple):
    """The mutually compatible images, with the reference image first, and the settings for them."""

    rasters: Sequence[Raster]
    paths: tuple[Path, ...]
    failures: dict[Path, str]
    settings: Settings


def prepare_fit(
    inputs: Sequence[ImageInput],
    settings: Settings | None,
    like: Raster | None,
    progress: Progress,
    opened_images: dict[ImageRef, ImageFile] | None = None,
) -> PreparedFit:
    """Read each of `inputs` once, and exclude those that are incompatible with the majority."""
    settings = resolve_settings(settings)
    if opened_images is None:
        opened_images = {}
    candidates, failures = _read_candidates(inputs, settings.channels, opened_images, progress)
    if not candidates:
        others = f" The other {len(inputs) - 1} failed too." if len(inputs) > 1 else ""
        raise InputError(failures[inputs[0].path] + others)
    if not all(candidate.is_blank for candidate in candidates):
        # A blank frame differs so much from any texture that it would get a class of its own.
        for candidate in candidates:
            if candidate.is_blank:
                failures[candidate.source.path] = "All its pixels have the same value."
        candidates = [candidate for candidate in candidates if not candidate.is_blank]
    reference = _select_reference(candidates)
    accepted = [reference]
    for candidate in candidates:
        has_more_axes = candidate.signature.n_axes > reference.signature.n_axes
        if candidate is reference or (has_more_axes and candidate.source.may_be_sliced):
            continue
        try:
            _check_compatibility(candidate, reference, settings.scale or _ASSUMED_SCALE)
        except InputError as error:
            failures[candidate.source.path] = str(error)
        else:
            accepted.append(candidate)
    like_pixel_size = None if like is None else _get_pixel_size(like)
    if settings.scale and like_pixel_size and reference.pixel_size:
        scale = settings.scale * like_pixel_size / reference.pixel_size
        settings = replace(settings, scale=max(scale, MIN_SCALE))
    paths = tuple(candidate.source.path for candidate in accepted)
    return PreparedFit(LazySequence(_Candidate.load_raster, accepted), paths, failures, settings)


def count_bytes_in_memory(raster: Raster) -> int:
    """Return the size of the pixels of `raster`, or 0 if it is lazy."""
    if raster.is_lazy:
        return 0
    return math.prod(raster.data.shape) * raster.data.dtype.itemsize


class _Candidate(NamedTuple):
    """An image's metadata, and its pixels if they fit in the memory budget."""

    source: ImageInput
    signature: ImageSignature
    pixel_size: float | None
    pixel_count: int
    is_blank: bool
    cached_raster: Raster | None

    def load_raster(self) -> Raster:
        """Return the raster to fit to, reading the image again if it is not cached."""
        if self.cached_raster is not None:
            return self.cached_raster
        return _select_fit_raster(self.source, self.source.open())


def _select_fit_raster(source: ImageInput, image: ImageFile) -> Raster:
    """Return the requested pyramid level of `image`, cut to the crop of `source`."""
    level = image.levels[validate_pyramid_level(image.levels, source.read.level or 0)]
    mask = level.mask
    if not isinstance(mask, CropMask) or source.read.crop is None:
        return level
    # The fit does not know the extent of a lazy mask, and would sample outside the crop.
    cropped_data = CroppedArray(level.data, mask.get_crop_region(level.axes, level.data.shape))
    cropped_mask = CroppedArray(mask, mask.get_crop_region(level.label_axes, mask.shape))
    return replace(level, data=cropped_data, mask=cropped_mask)


def _open_for_fit(source: ImageInput) -> tuple[ImageFile, Raster]:
    image = source.open()
    return image, _select_fit_raster(source, image)


def _read_candidates(
    inputs: Sequence[ImageInput],
    channels: tuple[int, ...] | None,
    opened_images: dict[ImageRef, ImageFile],
    progress: Progress,
) -> tuple[list[_Candidate], dict[Path, str]]:
    """Read each of `inputs` before the fit starts, so that a corrupt one cannot abort it."""
    candidates = []
    failures = {}
    total_bytes = 0
    with Workers() as workers:
        outcomes = workers.map_with_errors(_open_for_fit, inputs)
        for index, (source, outcome) in enumerate(zip(inputs, outcomes, strict=True)):
            progress(f"Reading {source.ref.name}", index / len(inputs))
            if isinstance(outcome, ImageError):
                failures[source.path] = str(outcome)
                continue
            image, raster = outcome
            total_bytes += count_bytes_in_memory(raster)
            is_within_budget = total_bytes <= MAX_BYTES_IN_MEMORY
            if is_within_budget:
                opened_images[source.ref] = image
            candidate = _Candidate(
                source=source,
                signature=ImageSignature.from_raster(raster, channels),
                pixel_size=_get_pixel_size(raster),
                pixel_count=math.prod(raster.shape),
                is_blank=_is_blank(raster),
                cached_raster=raster if is_within_budget else None,
            )
            candidates.append(candidate)
    return candidates, failures


def _is_blank(raster: Raster) -> bool:
    if raster.is_lazy:
        return False
    planes = (raster.read_region(plane, raster.full_region)[0] for plane in range(raster.n_planes))
    return all((channel == channel.flat[0]).all() for pixels in planes for channel in pixels)


def _get_pixel_size(raster: Raster) -> float | None:
    """Return the smallest pixel spacing of `raster` in µm, or None if it is uncalibrated."""
    spacing = convert_spacing_unit(raster, "µm").spacing
    return min(spacing) if spacing and raster.unit != "px" else None


def _select_reference(candidates: list[_Candidate]) -> _Candidate:
    """Return the one of `candidates` that defines the model's axes, channels and pixel size."""

    def get_layout(candidate: _Candidate) -> tuple[int, int]:
        return candidate.signature.n_axes, candidate.signature.n_channels

    def get_channel_names(candidate: _Candidate) -> frozenset[str]:
        return frozenset(candidate.signature.channel_names or ())

    layout_counts = Counter(map(get_layout, candidates))
    modal_layout = max(layout_counts, key=lambda layout: (layout_counts[layout], layout))
    images = [image for image in candidates if get_layout(image) == modal_layout]
    if name_sets := [names for names in map(get_channel_names, images) if names]:
        # Only a model with channel names can match channels that are in another order.
        modal_names = statistics.mode(name_sets)
        images = [image for image in images if get_channel_names(image) == modal_names]
    if pixel_sizes := [image.pixel_size for image in images if image.pixel_size]:
        # Filters that are designed for the coarsest pixels are valid for all finer ones.
        max_pixel_size = _MAX_PIXEL_SIZE_RATIO * statistics.median_low(pixel_sizes)
        coarsest = max(size for size in pixel_sizes if size <= max_pixel_size)
        images = [image for image in images if image.pixel_size == coarsest]
    median_pixel_count = statistics.median_high(image.pixel_count for image in images)
    return next(image for image in images if 4 * image.pixel_count >= median_pixel_count)


def _check_compatibility(candidate: _Candidate, reference: _Candidate, scale: float) -> None:
    """Raise InputError unless `candidate` can be fitted together with `reference` at `scale`."""
    if candidate.signature == reference.signature:
        return
    raster = candidate.load_raster()
    pitch = reference.signature.compute_pitch(raster)
    if min(pitch) > 1.01:
        raise InputError(
            f"Its pixels are far larger than those of the other images ({min(pitch):.3g} times)."
        )
    if is_too_fine(raster, pitch, scale):
        raise InputError(
            f"Its pixel size is {min(pitch):.3g} times that of the other images, so it covers too "
            "few of their pixels."
        )
    if not raster.is_lazy:
        # Reading through the signature validates the channels.
        reference.signature.read_region(raster, 0, raster.full_region)
    elif {raster.n_channels, reference.signature.n_channels} == {1, 3}:
        # To prove that a lazy RGB image is grey, all its pixels would have to be read.
        raise InputError(
            f"Its channel count is {raster.n_channels}, but that of most images is "
            f"{reference.signature.n_channels}."
        )
