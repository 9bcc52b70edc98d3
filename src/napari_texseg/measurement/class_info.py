"""Look up the names and the background flags of classes."""

from collections.abc import Mapping

from ..core.legend import Classes, Style


def get_names_by_id(classes: Classes | None) -> dict[int, str]:
    """Return the name of each class ID in `classes`."""
    if classes is None:
        return {}
    return dict(zip(classes.ids, classes.names, strict=True))


def get_class_name(names: Mapping[int, str], class_id: int) -> str:
    """Return the name of `class_id` in `names`, or its default name."""
    return names.get(class_id) or Style.create_default(class_id).name


def get_background_ids(classes: Classes | None) -> tuple[int, ...]:
    """Return the IDs of the background classes in `classes`."""
    if classes is None:
        return ()
    flags = zip(classes.ids, classes.background, strict=True)
    return tuple(class_id for class_id, is_background in flags if is_background)
