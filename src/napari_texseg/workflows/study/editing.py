"""Pure functions that change a study's images, annotations and spot check.

Each takes a `StudyDocument` and returns a new one. None decodes pixels.
"""

import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ...core.errors import InputError
from ...core.image.raster import Raster
from ...core.parallel import map_parallel
from ...core.sparse_labels import SparseLabels
from ...file_io.annotations import Annotation
from ...file_io.images import DEFAULT_READ_OPTIONS, ReadOptions
from ...file_io.refs import ImageRef
from ...measurement.spot_checks import SpotCheck
from ..batch.inputs import Inputs, discover_images
from ..labelling.touch_ups import EXCLUDED_LABEL
from .class_editing import assign_class_ids, restyle_class
from .document import ImageSelector, StudyDocument, StudyImage, hash_mask_file

AnnotationUse = Literal["strokes", "mask"]


def add_images(
    document: StudyDocument, inputs: Inputs, read: ReadOptions = DEFAULT_READ_OPTIONS
) -> StudyDocument:
    """Append the images in `inputs` that `document` lacks, with the read options `read`."""
    existing = {(image.ref.path.resolve(), image.ref.series) for image in document.images}
    refs, skipped = discover_images(inputs, read)
    template = _replace_image_fields(StudyImage(refs[0]), read=read)
    new_images = [
        replace(template, ref=ref)
        for ref in refs
        if (ref.path.resolve(), ref.series) not in existing
    ]
    images = (*document.images, *map_parallel(StudyImage.refresh_fingerprint, new_images))
    return replace(document, images=images, skipped=tuple(skipped))


def add_in_memory_image(
    document: StudyDocument, name: str | ImageRef, levels: Sequence[Raster]
) -> StudyDocument:
    """Append an image that has no file, under a unique form of `name`.

    Its annotations are saved with the study, but its pyramid `levels` are not.
    """
    stem = re.sub(r"[/\\:]", "_", name if isinstance(name, str) else name.name) or "image"
    existing = {image.ref for image in document.images}
    ref = ImageRef(Path(stem))
    suffixes = itertools.count(2)
    while ref in existing:
        ref = ImageRef(Path(f"{stem} ({next(suffixes)})"))
    return replace(document, images=(*document.images, StudyImage(ref, held=tuple(levels))))


def remove_image(document: StudyDocument, image: ImageSelector) -> StudyDocument:
    """Remove `image` with its annotations, and an unanswered spot check that covers it."""
    index = document.get_image_index(image)
    removed = document.images[index]
    check = document.check
    if check and index < len(check.shapes):
        if check.answers:
            raise InputError(
                f"Cannot remove image '{removed.ref.name}': it is part of the spot check. "
                "Discard the check first."
            )
        check = None
    images = document.images[:index] + document.images[index + 1 :]
    is_learned = document.is_learned and not removed.strokes
    return replace(document, images=images, check=check, is_learned=is_learned)


def update_image(document: StudyDocument, image: ImageSelector, **changes: Any) -> StudyDocument:
    """Set the `StudyImage` fields of `image` to `changes`, which may contain dense arrays."""
    index = document.get_image_index(image)
    old_image = document.images[index]
    new_image = _replace_image_fields(old_image, **changes)
    images = (*document.images[:index], new_image, *document.images[index + 1 :])
    if new_image.ref != old_image.ref:
        # Default groups depend on every path, so store each one that relinking would change.
        new_groups = replace(document, images=images).groups
        images = tuple(
            item
            if old == new or (item is new_image and "group" in changes)
            else replace(item, group=old)
            for item, old, new in zip(images, document.groups, new_groups, strict=True)
        )
    is_unchanged = _get_training_key(old_image) == _get_training_key(new_image)
    return replace(document, images=images, is_learned=document.is_learned and is_unchanged)


def apply_annotation(
    document: StudyDocument, image: ImageSelector, annotation: Annotation, use: AnnotationUse
) -> StudyDocument:
    """Add `annotation` and its class names to the strokes of `image`, or set it as the mask."""
    if use not in ("strokes", "mask"):
        raise InputError(f'use must be "strokes" or "mask", but it is {use!r}.')
    if use == "mask":
        mask = annotation.labels if annotation.mask is None else annotation.mask
        return update_image(document, image, mask=mask)
    if not annotation.has_classes:
        raise InputError("No object in annotation has a class, so it can only be used as a mask.")
    labels = SparseLabels.from_array(annotation.labels)
    document, id_map = assign_class_ids(document, annotation.names)
    for value in annotation.background_ids:
        document = restyle_class(document, id_map[value], background=True)
    strokes = labels.remap_labels(id_map).overlay_on(document[image].strokes)
    return update_image(document, image, strokes=strokes)


def add_edits(document: StudyDocument, image: ImageSelector, edits: SparseLabels) -> StudyDocument:
    """Overlay `edits` on the existing edits of `image`."""
    class_ids = list(document.classes.ids)
    unknown_ids = set(edits.ids) - {*class_ids, EXCLUDED_LABEL}
    if unknown_ids:
        raise InputError(
            f"The class ID must be one of {class_ids} or {EXCLUDED_LABEL}, but it is "
            f"{min(unknown_ids)}. Add the class first."
        )
    return update_image(document, image, edits=edits.overlay_on(document[image].edits))


def set_check(document: StudyDocument, check: SpotCheck | None) -> StudyDocument:
    """Store `check`, which covers the first images of `document` in order."""
    if check and len(check.shapes) > len(document.images):
        raise InputError(
            f"check must cover at most the study's {len(document.images)} images, but it covers "
            f"{len(check.shapes)}."
        )
    return replace(document, check=check)


def convert_answers_to_hints(document: StudyDocument) -> StudyDocument:
    """Convert the spot check's answers into strokes, and exclude them from its estimates."""
    if document.check is None:
        raise InputError("The study has no spot check. Draw one, and answer some points.")
    check, hints = document.check.with_classes(document.classes).as_hints()
    document = set_check(document, check)
    for index in np.unique(hints[:, 0]).tolist():
        rows = hints[hints[:, 0] == index]
        shape = check.shapes[index]
        positions = rows[:, -1 - len(shape) : -1]
        points = SparseLabels.from_points(shape, positions, rows[:, -1])
        document = update_image(document, index, strokes=points.overlay_on(document[index].strokes))
    return document


def _get_training_key(image: StudyImage) -> object:
    """Return a value that changes when the training data from `image` does."""
    if not image.strokes:
        return None
    return image.strokes.digest, image.pixel_key


def _replace_image_fields(image: StudyImage, **changes: Any) -> StudyImage:
    """Return `image` with `changes`. Arrays become `SparseLabels`, so that they can be saved."""
    read = changes.get("read", image.read)
    if not isinstance(read.mask, str | os.PathLike | None):
        changes.setdefault("mask", read.mask)
        changes["read"] = replace(read, mask=None)
    mask_file = changes.get("read", read).mask
    if mask_file != image.read.mask:
        changes["mask_fingerprint"] = hash_mask_file(mask_file)
    mask = changes.get("mask")
    if mask is not None and mask.dtype.kind == "f":
        changes["mask"] = np.nan_to_num(mask) != 0
    for layer in ("strokes", "mask", "edits"):
        if changes.get(layer) is not None:
            labels = SparseLabels.from_array(changes[layer])
            # An empty mask excludes every pixel, so it differs from no mask.
            changes[layer] = labels if labels or layer == "mask" else None
    return replace(image, **changes)
