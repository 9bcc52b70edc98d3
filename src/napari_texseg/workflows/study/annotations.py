"""Import annotation files as a study's strokes or masks."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ...core.errors import InputError
from ...file_io.annotations import Annotation, is_geojson, read_annotation
from ...file_io.geojson_classes import QUPATH_CLASS_PROPERTY, QUPATH_NAME_PROPERTY
from ...file_io.readers.formats import is_image
from ...file_io.refs import ImageRef
from .document import StudyDocument
from .editing import AnnotationUse, apply_annotation, update_image


def import_annotations(
    document: StudyDocument, path: Path, use: AnnotationUse, class_property: str | None = None
) -> StudyDocument:
    """Read the annotation file or directory `path` into the strokes or masks of `document`."""
    is_mask = use == "mask"
    files = match_annotation_files(path, [image.ref for image in document.images], is_mask)

    def read_file(index: int) -> Annotation:
        opened = document[index].open(lazy=True)
        return read_annotation(
            files[index],
            opened.raster,
            source=opened.calibration,
            class_property=class_property,
            as_mask=is_mask,
        )

    original = document
    used_properties = set()
    named_indices = []
    for index, file in files.items():
        if is_mask and not is_geojson(file):
            options = replace(document[index].read, mask=file)
            document = update_image(document, index, read=options, mask=None)
            continue
        annotation = read_file(index)
        used_properties.add(annotation.class_property)
        if class_property is None and annotation.class_property == QUPATH_NAME_PROPERTY:
            named_indices.append(index)
        elif is_mask or annotation.has_classes:
            document = apply_annotation(document, index, annotation, use)
    # As within one file, the names of objects are classes only if no object has a classification.
    if QUPATH_CLASS_PROPERTY not in used_properties:
        for index in named_indices:
            document = apply_annotation(document, index, read_file(index), use)
    if document is original:
        raise InputError(
            f"No object in '{path}' has a class. Classify the objects, or select the property "
            "that contains the class with class_property (--class-property)."
        )
    return document


def match_annotation_files(path: Path, refs: Sequence[ImageRef], is_mask: bool) -> dict[int, Path]:
    """Return the annotation file at or in `path` for each index of `refs` that has one.

    A single file applies to all images if `is_mask` is true or there is only one image. Otherwise
    a file must have its image's name with another suffix. Masks are required for all images,
    because an image without one would be measured in full.
    """
    if not path.exists():
        raise InputError(f"The annotation path '{path}' does not exist.")
    is_directory = path.is_dir() and not is_image(path)
    if not is_directory and (is_mask or len(refs) == 1):
        return dict.fromkeys(range(len(refs)), path)

    image_paths = {ref.path.resolve() for ref in refs}
    candidates = sorted(path.iterdir()) if is_directory else [path]
    files_by_index: dict[int, Path] = {}
    for file in candidates:
        is_annotation = is_geojson(file) or is_image(file)
        if not is_annotation or file.name.startswith(".") or file.resolve() in image_paths:
            continue
        # QuPath names an export after the image's full name, including its suffix.
        uncompressed = file.with_suffix("") if file.suffix.lower() == ".gz" else file
        stems = {ImageRef(uncompressed).stem, ImageRef(file).stem, uncompressed.stem}
        indices = [index for index, ref in enumerate(refs) if stems & {ref.stem, ref.name}]
        if len(indices) > 1 or any(index in files_by_index for index in indices):
            raise InputError(
                f"The annotation file '{file.name}' matches its image ambiguously. Each image "
                "must have a unique name and at most one annotation file."
            )
        files_by_index |= dict.fromkeys(indices, file)

    unmatched = [ref for index, ref in enumerate(refs) if index not in files_by_index]
    if not refs:
        raise InputError(f"The study has no image to match the annotations in '{path}' to.")
    if not files_by_index or (unmatched and is_mask):
        raise InputError(
            f"'{path}' contains no annotation for {unmatched[0].name}. Name each file after its "
            f"image, such as {unmatched[0].stem}.geojson."
        )
    return files_by_index
