"""Handling of the cursor, of clicks on the image and of the keys that step through maps."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from napari.components import ViewerModel
from psygnal import Signal

from ..state.inspection import PixelPosteriors, compute_pixel_posteriors
from ..state.maps import CLASSES
from ..state.session import Session
from .inputs import InputSelection

STEP_KEYS = {",": -1, ".": 1}

_LEFT_BUTTON = 1
_DRAG_THRESHOLD_PIXELS = 3


class PointerHandler:
    """Translates mouse events on the canvas into signals about the current image.

    Attributes
    ----------
    is_readout_enabled
        Returns whether `hovered` and `clicked` are emitted. The view that shows them sets it.
    is_reassigning
        Whether a click reassigns a region to another class.
    """

    hovered = Signal(object)
    """Emitted with the `PixelPosteriors` under the cursor, or None."""
    clicked = Signal(PixelPosteriors)
    """Emitted with the posteriors of the clicked pixel."""
    picked = Signal(tuple, int, bool)
    """Emitted with the clicked pixel of the labels, its class ID, and whether Shift was pressed."""

    def __init__(self, viewer: ViewerModel, session: Session, inputs: InputSelection) -> None:
        self.is_readout_enabled: Callable[[], bool] = lambda: False
        self.is_reassigning = False
        self._viewer = viewer
        self._session = session
        self._inputs = inputs
        viewer.cursor.events.position.connect(self._on_cursor_moved)
        viewer.mouse_drag_callbacks.append(self._on_mouse_pressed)
        for key, offset in STEP_KEYS.items():
            if key not in map(str, viewer.keymap):
                viewer.bind_key(key, lambda _, offset=offset: session.step_map(offset))

    def handle_click(self, world: Sequence[float], *, extend: bool = False) -> None:
        """Emit `clicked` and `picked` for the point `world`. `extend` is the state of Shift."""
        self._request_posteriors(world, "click", self._emit_clicked)
        buffer = self._session.renderer.buffers.get(CLASSES)
        geometry = self._inputs.current_geometry
        if buffer is None or geometry is None or self._viewer.dims.ndisplay == 3:
            return
        pixel = geometry.find_pixel(world, buffer.tiled_image.raster)
        if pixel is not None:
            self.picked.emit(pixel, int(buffer.pyramid.levels[0][pixel]), extend)

    def _emit_clicked(self, posteriors: PixelPosteriors | None) -> None:
        if posteriors is not None:
            self.clicked.emit(posteriors)

    def _request_posteriors(
        self,
        world: Sequence[float],
        key: str,
        on_result: Callable[[PixelPosteriors | None], object],
    ) -> None:
        image = self._session.tiled_image
        study = self._session.study
        geometry = self._inputs.current_geometry
        if image is None or study is None or geometry is None:
            return
        if self._viewer.dims.ndisplay == 2 and self.is_readout_enabled():
            plane, position = geometry.locate_point(world, image.raster)
            work = partial(compute_pixel_posteriors, image, study, plane, position)
            self._session.interactive_worker.start(work, on_result, key=key)

    def _on_cursor_moved(self, *_: object) -> None:
        self._request_posteriors(self._viewer.cursor.position, "hover", self.hovered.emit)

    def _on_mouse_pressed(self, viewer: ViewerModel, event: Any) -> Iterator[None]:
        """Handle a press and release without a drag as a click. napari resumes the generator."""
        active = viewer.layers.selection.active
        if event.button != _LEFT_BUTTON or (active is not None and active.mode != "pan_zoom"):
            return
        press_position = tuple(event.pos)
        world = event.position
        extend = "Shift" in event.modifiers
        yield
        while event.type == "mouse_move":
            pairs = zip(event.pos, press_position, strict=True)
            if max(abs(current - start) for current, start in pairs) > _DRAG_THRESHOLD_PIXELS:
                return
            yield
        self.handle_click(world, extend=extend)
