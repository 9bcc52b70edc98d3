"""Pure functions that change a study's classes: their styles, their IDs and their model."""

import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from ...core.legend import Style
from ...file_io.geojson_classes import normalise_class_name
from ...measurement.spot_checks import SpotCheck
from ...segmentation.model import TextureModel
from .document import ClassLayer, StudyDocument

_FIRST_ADDED_ID = 201
"""The lowest ID of a class that only edits use. It exceeds any ID that a split can assign."""


def restyle_class(document: StudyDocument, class_id: int, **changes: Any) -> StudyDocument:
    """Set the `Style` fields in `changes` for `class_id`, which the model need not have yet."""
    return _apply_styles(document, [replace(_get_style(document, class_id), **changes)])


def add_class(document: StudyDocument, name: str) -> tuple[StudyDocument, int]:
    """Add a class called `name` for edits only, and return the document and the class ID."""
    used_ids = {*document.classes.ids, *document.config.model.tree.ids}
    class_id = _find_unused_id(_FIRST_ADDED_ID, used_ids)
    return restyle_class(document, class_id, name=str(name)), class_id


def assign_class_ids(
    document: StudyDocument, names: Mapping[int, str]
) -> tuple[StudyDocument, dict[int, int]]:
    """Return the document and the study's class ID for each annotation value in `names`.

    A name matches a class's name or colour, ignoring case. An unmatched name adds a class.
    """
    id_map = {}
    for value, name in names.items():
        model_styles = document.classes.styles if document.model else ()
        ids_by_text = {
            normalise_class_name(text): style.id
            for style in (*model_styles, *document.styles)
            for text in (style.colour, style.name)
        }
        class_id = ids_by_text.get(normalise_class_name(name))
        if class_id is None:
            used_ids = {*ids_by_text.values(), *document.get_painted_ids("strokes")}
            class_id = _find_unused_id(1, used_ids)
            if re.fullmatch("#[0-9a-f]{6}", name):
                document = restyle_class(document, class_id, colour=name)
            else:
                document = restyle_class(document, class_id, name=name)
        id_map[value] = class_id
    return document, id_map


def set_model(
    document: StudyDocument, model: TextureModel, n_classes: int | None = None
) -> StudyDocument:
    """Set `n_classes` and `model`, whose class IDs mean the same as the current model's."""
    updated = replace(document, model=model, n_classes=len(model.class_ids(n_classes)))
    if model is document.model:
        return updated
    if document.model:
        # Otherwise learning the strokes of a merged class would restore that class.
        id_map = {
            class_id: updated.config.resolve_class_id(class_id) for class_id in document.classes.ids
        }
        updated = _remap_layers(updated, id_map, ["strokes"])
    return replace(updated, base=None, only_painted=False)


def transfer_to_model(
    document: StudyDocument, model: TextureModel, n_classes: int | None, matches: Mapping[int, int]
) -> StudyDocument:
    """Move the styles, strokes, edits and answers to `model`, cut at `n_classes`.

    `matches` maps old class IDs to those of `model`. A class that is in use but has no match gets
    an unused ID and keeps its style.
    """
    visible_ids = model.class_ids(n_classes)
    stroke_ids = document.get_painted_ids("strokes")
    styled_ids = {style.id for style in document.styles}
    answer_ids = set(document.check.answers) - {0} if document.check else set()
    other_ids = document.get_painted_ids("edits") | answer_ids | styled_ids

    # Edits and answers from a finer cut of the tree follow the class that they are merged into.
    merge_targets = {}
    if document.model:
        for class_id in other_ids - stroke_ids - styled_ids:
            merge_targets[class_id] = document.config.resolve_class_id(class_id)

    id_map = dict(matches)
    used_ids = {*visible_ids, *id_map.values()}
    required_ids = stroke_ids | {merge_targets.get(class_id, class_id) for class_id in other_ids}
    for old_id in sorted(required_ids - id_map.keys()):
        if old_id in stroke_ids:
            new_id = _find_unused_id(1 if old_id in used_ids else old_id, used_ids)
        else:
            new_id = _find_unused_id(max(old_id, _FIRST_ADDED_ID), {*used_ids, *model.tree.ids})
        id_map[old_id] = new_id
        used_ids.add(new_id)

    model_styles = {style.id: style for style in model.styles if style.id in visible_ids}
    styles = []
    for old_id, new_id in id_map.items():
        new_style = model_styles.get(new_id) or Style.create_default(new_id)
        styles.append(_merge_styles(new_style, _get_style(document, old_id)))

    id_map |= {class_id: id_map[target_id] for class_id, target_id in merge_targets.items()}
    updated = replace(
        _remap_layers(document, id_map, ["strokes", "edits"]),
        model=model,
        n_classes=len(visible_ids),
        styles=(),
        check=_remap_check(document.check, id_map, used_ids),
        is_learned=True,
    )
    return _apply_styles(updated, styles)


def _get_style(document: StudyDocument, class_id: int) -> Style:
    model_styles = document.model.styles if document.model else ()
    for style in (*document.styles, *model_styles):
        if style.id == class_id:
            return style
    return Style.create_default(class_id)


def _apply_styles(document: StudyDocument, styles: Collection[Style]) -> StudyDocument:
    """Store each of `styles` in the model if it has that class, otherwise in the document."""
    model = document.model
    document_styles = {style.id: style for style in (*document.styles, *styles)}
    if model is not None:
        model_styles = {style.id: style for style in model.classes(document.n_classes).styles}
        for style in styles:
            if style.id not in model_styles:
                continue
            if document_styles.pop(style.id) != model_styles[style.id]:
                model = model.rename(style.id, style.name)
                model = model.recolour(style.id, style.colour)
                model = model.mark_background(style.id, style.background)
    return replace(document, model=model, styles=tuple(document_styles.values()))


def _merge_styles(new: Style, old: Style) -> Style:
    """Return `new`, with each field that is still the default taken from a customised `old`."""
    new_default = Style.create_default(new.id)
    old_default = Style.create_default(old.id)
    changes = {}
    for field in fields(Style):
        old_value = getattr(old, field.name)
        was_customised = old_value != getattr(old_default, field.name)
        is_default = getattr(new, field.name) == getattr(new_default, field.name)
        if was_customised and is_default:
            changes[field.name] = old_value
    return replace(new, **changes)


def _remap_layers(
    document: StudyDocument, id_map: Mapping[int, int], layers: Sequence[ClassLayer]
) -> StudyDocument:
    """Apply `id_map` to the `layers` of every image. Unaffected images keep their identity."""
    images = []
    for image in document.images:
        changes: dict[str, Any] = {}
        for layer in layers:
            labels = getattr(image, layer)
            if not labels:
                continue
            remapped = labels.remap_labels(id_map)
            if remapped is not labels:
                changes[layer] = remapped
        images.append(replace(image, **changes) if changes else image)
    return replace(document, images=tuple(images))


def _remap_check(
    check: SpotCheck | None, id_map: dict[int, int], used_ids: Collection[int]
) -> SpotCheck | None:
    """Apply `id_map` to `check`, and move its unmapped classes to IDs outside `used_ids`."""
    if check is None or all(old_id == new_id for old_id, new_id in id_map.items()):
        return check
    # A removed class must not be mistaken for a new class with the same ID.
    removed_ids = sorted(set(check.class_ids) - id_map.keys())
    first_unused_id = max(*used_ids, *removed_ids, 2 * _FIRST_ADDED_ID) + 1
    return check.renumbered(id_map | dict(zip(removed_ids, itertools.count(first_unused_id))))


def _find_unused_id(min_id: int, used_ids: Collection[int]) -> int:
    return next(class_id for class_id in itertools.count(min_id) if class_id not in used_ids)
