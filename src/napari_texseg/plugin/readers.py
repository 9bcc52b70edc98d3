"""napari reader contributions for calibrated images, lazy slides, models and studies.

napari imports this module to probe files, so the heavy imports are inside the functions.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

type Reader = Callable[[str], list[tuple[Any, ...]]]

_NO_LAYERS: list[tuple[Any, ...]] = [(None,)]


def get_image_reader(path: str | list[str]) -> Reader | None:
    """Return a reader if `path` is one local path. A list is a stack, which napari reads itself.

    A directory or a multi-image file opens in the dock, which lists its images.
    """
    if not isinstance(path, str) or not Path(path).exists():
        return None
    from .viewer.layer_data import is_single_image

    return _read_image if is_single_image(Path(path)) else _open_in_dock


def get_model_reader(path: str | list[str]) -> Reader | None:
    """Return a reader that opens the model or study at `path` in the dock, or None for a list."""
    return _open_in_dock if isinstance(path, str) else None


def _read_image(path: str) -> list[tuple[Any, ...]]:
    import napari
    from qtpy.QtCore import QTimer

    from ..file_io.refs import ImageRef
    from .viewer.description import FILE_KEY
    from .viewer.layer_data import read_layer_data
    from .viewer.layer_operations import display_yx_axes

    ref = ImageRef(Path(path).resolve())
    viewer = napari.current_viewer()

    def orient_added_layer() -> None:
        for layer in viewer.layers:
            if layer.metadata.get(FILE_KEY) is ref:
                display_yx_axes(viewer, layer)

    if viewer is not None:
        QTimer.singleShot(0, orient_added_layer)
    return [(*read_layer_data(ref), "image")]


def _open_in_dock(path: str) -> list[tuple[Any, ...]]:
    from .launch import open_dock

    open_dock().open_path(Path(path))
    return _NO_LAYERS
