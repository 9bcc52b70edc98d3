"""The frozen data of a study, and the values that are derived from it without decoding pixels."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal

from ...core.errors import InputError
from ...core.fingerprints import hash_file_contents, hash_file_states, list_files
from ...core.legend import Classes, Style
from ...file_io.images import ImageFile, StrPath
from ...file_io.listing import list_source_files
from ...file_io.readers.formats import is_sidecar
from ...file_io.refs import ImageRef
from ...measurement.spot_checks import SpotCheck
from ...segmentation.model import TextureModel
from ..labelling.image_input import ImageInput
from ..labelling.jobs import SegmentationConfig
from ..labelling.touch_ups import EXCLUDED_LABEL, RegionSize

ImageSelector = int | StrPath | ImageRef
"""An image of a study: its index, its path or its `ImageRef`."""

type ClassLayer = Literal["strokes", "edits"]
"""The name of a `StudyImage` field whose values are class IDs."""

# Hashing every byte of each slide would take minutes, so a larger image is hashed by a sample.
_MAX_FULLY_HASHED_BYTES = 2**28
_SAMPLED_BYTES = 2**24


@dataclass(frozen=True, eq=False)
class StudyImage(ImageInput):
    """One image of a study: the fields of `ImageInput`, a specimen and a file fingerprint.

    Attributes
    ----------
    specimen
        The name of the imaged specimen, if several images show the same one.
    stamp
        The hash of the image's files at the time it was added to the study.
    mask_fingerprint
        The hash of the mask file in `read` at the time it was set, or None if it is unknown.
    """

    specimen: str = ""
    stamp: str = field(default="", repr=False)
    mask_fingerprint: str | None = field(default=None, repr=False)

    @property
    def pixel_key(self) -> object:
        """A hashable value that changes when the pixels or the mask do."""
        mask_digest = None if self.mask is None else self.mask.digest
        return self.ref, self.read, mask_digest, self.held, self.stamp

    def refresh_fingerprint(self) -> StudyImage:
        """Hash the image's files again.

        Returns
        -------
        StudyImage
            A copy with the current `stamp`, or this image if a file cannot be read.
        """
        try:
            # GIS programs add sidecar files at any time, and those contain no pixels.
            sources = [path for path in list_source_files(self.ref) if not is_sidecar(path)]
            files = tuple(list_files(sources))
            stamp = _hash_image_files(files, hash_file_states(files))
        except OSError:
            return self
        return replace(self, stamp=stamp, mask_fingerprint=hash_mask_file(self.read.mask))

    def _find_mask_problem(self) -> str | None:
        mask = self.read.mask
        if not isinstance(mask, str | os.PathLike):
            return None
        fingerprint = hash_mask_file(mask)
        if fingerprint is None:
            return f"The mask file of {self.ref.name} is missing: restore it at {mask}."
        if self.mask_fingerprint not in (None, fingerprint):
            return (
                f"The mask file of {self.ref.name}, {mask}, has changed. Restore the original "
                "file, or accept the change with Study.accept or --accept-changes."
            )
        return None

    def find_problem(self) -> str | None:
        """Check that the image's file exists and matches `stamp`.

        Returns
        -------
        str or None
            A message if the image is missing or has changed, otherwise None.
        """
        name = self.ref.name
        path = self.ref.path
        if not path.is_absolute():
            if self.held:
                return None
            return f"{name} was an in-memory layer with no file. Its annotations are preserved."
        if not self.ref.exists():
            return f"{name} is missing. Its annotations are preserved: restore the file at {path}."
        if self.refresh_fingerprint().stamp != self.stamp:
            return (
                f"{name} has changed since it was added to the study. Its annotations are "
                "preserved: restore the original file, or accept the change with Study.accept "
                "or --accept-changes."
            )
        return self._find_mask_problem()

    def open(self, lazy: bool | None = None) -> ImageFile:
        """Read the image.

        Parameters
        ----------
        lazy
            As for `io.read_image`.

        Returns
        -------
        ImageFile
            The image with its mask and pixel size.

        Raises
        ------
        InputError
            If the file is missing, or if it has changed and has strokes, a mask or edits.
        """
        is_annotated = bool(self.strokes or self.mask or self.edits)
        if not self.held and (is_annotated or not self.ref.exists()):
            problem = self.find_problem()
            if problem:
                raise InputError(problem)
        if problem := self._find_mask_problem():
            raise InputError(problem)
        return super().open(lazy)


@dataclass(frozen=True, eq=False)
class StudyDocument:
    """The data of a `Study`.

    All fields except `skipped`, `fit_failures` and `fit_notes` are saved.

    Attributes
    ----------
    images
        Each image with its strokes, mask, edits, read options, group and specimen.
    model, n_classes
        The model after learning the strokes, and the class count at which its tree is cut.
    base, base_classes
        The model and class count from before the strokes, so that erasing a stroke undoes it.
    only_painted
        Whether the painted classes replace the classes of `base` instead of correcting them.
    is_learned
        False if strokes have changed since the model last learned them.
    styles
        The names and colours of classes that the model lacks at `n_classes`.
    smallest_region
        The minimum size of a connected region in the final labels.
    check
        The spot check with its answers.
    extras
        Application data to save, as JSON types.
    skipped
        The paths that the last `editing.add_images` did not recognise as images.
    fit_failures
        The error message for each image that the last fit excluded.
    fit_notes
        The warnings of the last fit, such as a difference in exposure between images.
    """

    images: tuple[StudyImage, ...] = ()
    model: TextureModel | None = field(default=None, repr=False)
    n_classes: int | None = None
    base: TextureModel | None = field(default=None, repr=False)
    base_classes: int | None = field(default=None, repr=False)
    only_painted: bool = field(default=False, repr=False)
    is_learned: bool = field(default=True, repr=False)
    styles: tuple[Style, ...] = field(default=(), repr=False)
    smallest_region: RegionSize | None = None
    check: SpotCheck | None = field(default=None, repr=False)
    extras: Mapping[str, Any] = field(default_factory=dict, repr=False)
    skipped: tuple[Path, ...] = field(default=(), repr=False)
    fit_failures: Mapping[Path, str] = field(default_factory=dict, repr=False)
    fit_notes: tuple[str, ...] = field(default=(), repr=False)

    def __getitem__(self, image: ImageSelector) -> StudyImage:
        return self.images[self.get_image_index(image)]

    def get_image_index(self, image: ImageSelector) -> int:
        """Return the non-negative index of `image` in `images`."""
        if not isinstance(image, str | os.PathLike | ImageRef):
            image_count = len(self.images)
            if not -image_count <= image < image_count:
                raise IndexError(
                    f"image index {image} is out of range for a study of {image_count} images."
                )
            return range(image_count)[image]
        requested = image if isinstance(image, ImageRef) else ImageRef(Path(image))
        if requested in self._indices_by_ref:
            return self._indices_by_ref[requested]
        for ref, index in self._indices_by_ref.items():
            if ref.series == requested.series and ref.path.resolve() == requested.path.resolve():
                return index
        raise InputError(f"image '{requested.name}' is not in the study. Add it first.")

    def get_painted_ids(self, *layers: ClassLayer) -> set[int]:
        """Return the class IDs that occur in the given `layers` of any image."""
        class_ids: set[int] = set()
        for image in self.images:
            for layer in layers:
                labels = getattr(image, layer)
                if labels:
                    class_ids.update(labels.ids)
        return class_ids - {EXCLUDED_LABEL}

    @cached_property
    def groups(self) -> tuple[str, ...]:
        """Each image's group. The default is its directory, relative to the common ancestor."""
        directories = [image.ref.path.parent.parts for image in self.images]
        common_depth = _get_common_prefix_length([parts for parts in directories if parts])
        groups = []
        for image, parts in zip(self.images, directories, strict=True):
            relative_parts = parts[common_depth:] or parts[-1:]
            groups.append(image.group or "/".join(relative_parts) or "all")
        return tuple(groups)

    @property
    def classes(self) -> Classes:
        """The classes of the final labels: the model's, and those that only edits use."""
        return self.config.legend

    @cached_property
    def config(self) -> SegmentationConfig:
        """The model with the options that apply to every image."""
        if self.model is None:
            raise InputError("The study has no model yet. Fit a model, or adopt a saved one.")
        painted_ids = self.get_painted_ids("strokes", "edits")
        styles = {class_id: Style.create_default(class_id) for class_id in painted_ids}
        styles |= {style.id: style for style in self.styles}
        added_ids = sorted(styles.keys() - set(self.model.tree.ids))
        return SegmentationConfig(
            self.model,
            self.model.classes(self.n_classes),
            tuple(styles[class_id] for class_id in added_ids),
            self.smallest_region,
            use_viewer_tiles=True,
        )

    @cached_property
    def _indices_by_ref(self) -> dict[ImageRef, int]:
        return {image.ref: index for index, image in enumerate(self.images)}


def hash_mask_file(mask: object) -> str | None:
    """Return the content hash of `mask`, or None if it is not the path of a readable file."""
    if not isinstance(mask, str | os.PathLike):
        return None
    try:
        files = tuple(list_files([Path(mask)]))
        return _hash_image_files(files, hash_file_states(files)) if files else None
    except OSError:
        return None


def _get_common_prefix_length(paths: Sequence[tuple[str, ...]]) -> int:
    length = 0
    for names in zip(*paths, strict=False):
        if len(set(names)) > 1:
            break
        length += 1
    return length


@lru_cache(maxsize=4096)
def _hash_image_files(files: tuple[Path, ...], file_state: str) -> str:
    """Return the content hash of `files`. `file_state` only invalidates the memoised result."""
    total_bytes = sum(file.stat().st_size for file in files)
    max_bytes = _SAMPLED_BYTES if total_bytes > _MAX_FULLY_HASHED_BYTES else math.inf
    return hash_file_contents(files, max_bytes)
