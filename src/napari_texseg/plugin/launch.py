"""Entry points that open the dock: napari's menu and ``texseg view``."""

from os import PathLike
from pathlib import Path

import napari

from ..file_io.refs import ImageRef
from ..segmentation.model_file import MODEL_SUFFIX
from ..workflows.batch.filenames import STUDY_SUFFIX
from .dock import SegmentWidget
from .viewer.layer_data import is_single_image, read_layer_data
from .viewer.layer_operations import display_yx_axes


def open_dock(viewer: napari.Viewer | None = None) -> SegmentWidget:
    """Show and return the dock of `viewer` (default: the current one), creating it if needed."""
    viewer = viewer or napari.current_viewer()
    for widget in viewer.window.dock_widgets.values():
        if isinstance(widget, SegmentWidget):
            widget.native.parent().show()
            return widget
    widget = SegmentWidget(viewer)
    # napari's Plugins menu uses the same name, so it reuses this dock.
    viewer.window.add_dock_widget(widget, name="Segment (Texture Segmentation)")
    return widget


def open_from_menu() -> None:
    """Open the dock. Return None, because napari would dock a returned widget a second time."""
    open_dock()


def launch_viewer(path: str | PathLike[str] | None = None) -> None:
    """Run napari with the dock, and open `path`: an image, a directory, a study or a model."""
    resolved_path = None if path is None else Path(path).resolve()
    layer_data = None
    if resolved_path is not None and _is_image_path(resolved_path):
        # Read first, so that an unreadable file raises before a window opens.
        layer_data = read_layer_data(ImageRef(resolved_path))
    viewer = napari.Viewer()
    dock = open_dock(viewer)
    if layer_data is not None:
        data, layer_options = layer_data
        display_yx_axes(viewer, viewer.add_image(data, **layer_options))
    elif resolved_path is not None:
        dock.open_path(resolved_path)
    napari.run()


def _is_image_path(path: Path) -> bool:
    return path.suffix not in (MODEL_SUFFIX, STUDY_SUFFIX) and is_single_image(path)
