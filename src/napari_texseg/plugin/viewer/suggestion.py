"""Navigation to the location in the study where an annotation would be most informative."""

from collections.abc import Callable

from napari.components import ViewerModel
from napari.layers import Image, Layer, Points

import napari_texseg as ts

from ..state.session import Session
from .inputs import InputSelection
from .layer_operations import fit_view, preserve_selection

_VIEW_TO_SUGGESTION_WIDTH = 2.5
"""The view is wider than the suggested region, because the user needs context to classify it."""
_MAX_VIEW_TO_IMAGE_WIDTH = 1.2
_SUGGESTION_TO_MARKER_WIDTH = 5


class AnnotationSuggester:
    """Finds the next location to annotate, and marks it with a ring in `marker_layer`."""

    def __init__(self, viewer: ViewerModel, session: Session, inputs: InputSelection) -> None:
        self.marker_layer: Points | None = None
        self._viewer = viewer
        self._session = session
        self._inputs = inputs
        self._marked_ref: ts.io.ImageRef | None = None
        session.changed.connect(self._clear_marker)

    def get_source_layers(self, layer: Layer) -> tuple[Image, ...]:
        """Return the current image's layers if `layer` is the marker, else an empty tuple."""
        geometry = self._inputs.current_geometry
        return geometry.layers if geometry and layer is self.marker_layer else ()

    def find_suggestion(
        self,
        show_image: Callable[[int, Callable[[], object]], object],
        activate_brush: Callable[[], object],
    ) -> None:
        """Search in the background, then call `show_image` and `activate_brush` for the result."""
        study = self._session.get_result().study

        def on_found(suggestions: list[ts.Suggestion]) -> None:
            if not suggestions:
                self._session.message_posted.emit("There are no more locations to suggest.")
                return
            best = suggestions[0]
            show_image(best.image, lambda: self._show_marker(best, activate_brush))

        self._session.task_worker.start(
            lambda progress: study.where_to_paint(progress=progress), on_found, "Searching"
        )

    def _show_marker(self, suggestion: ts.Suggestion, activate_brush: Callable[[], object]) -> None:
        image = self._session.tiled_image
        if image is None:
            return
        activate_brush()
        geometry = self._inputs.current_geometry
        assert geometry is not None
        view_width = min(
            _VIEW_TO_SUGGESTION_WIDTH * suggestion.width,
            _MAX_VIEW_TO_IMAGE_WIDTH * max(image.raster.shape[-2:]),
        )
        geometry.centre_camera(self._viewer, image.raster, suggestion.position, view_width)
        camera = self._viewer.scene.camera
        # A two-dimensional marker is visible on every slice.
        centre = camera.center[-2:]
        world_units_per_pixel = min(self._viewer.canvas.size) / camera.zoom / view_width
        if self.marker_layer is None or self.marker_layer not in self._viewer.layers:
            self.marker_layer = Points(
                name="paint here",
                units=geometry.layer.units[-2:],
                face_color="transparent",
                border_color="white",
                border_width=0.08,
            )
            with preserve_selection(self._viewer):
                self._viewer.add_layer(self.marker_layer)
        marker_width = suggestion.width / _SUGGESTION_TO_MARKER_WIDTH
        self.marker_layer.data = [centre]
        self.marker_layer.size = marker_width * world_units_per_pixel
        self.marker_layer.visible = True
        self._marked_ref = self._session.ref
        self._session.message_posted.emit("Annotate inside the ring with its true class.")

    def _clear_marker(self) -> None:
        """Hide the marker, and reset the zoom if the current image has changed."""
        if self.marker_layer is not None and self.marker_layer.visible:
            self.marker_layer.data = self.marker_layer.data[:0]
            self.marker_layer.visible = False
        if self._marked_ref not in (None, self._session.ref):
            self._marked_ref = None
            geometry = self._inputs.current_geometry
            if geometry is not None and geometry.layer in self._viewer.layers:
                fit_view(self._viewer, geometry.layer)
