"""The image layers selected for the next run, and the options that the user entered for them."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Layer
from psygnal import Signal

from ...core.errors import InputError
from ...core.image.raster import Raster
from ...file_io.refs import ImageRef, get_natural_sort_key
from ..state.history import History
from ..state.session import Session
from ..state.tiled_image import contains_image
from .annotations import extract_mask
from .description import (
    LayerDescription,
    describe_layer,
    get_layer_pixel_size,
    get_source_file,
    get_viewer_axes,
)
from .geometry import LayerGeometry
from .snapshot import LayerSnapshot, infer_channel_names

_DEFAULT_UNIT = "µm"
_DESCRIPTION_EVENTS = ("data", "scale", "units", "axis_labels")


@dataclass
class Overrides:
    """The options that the user entered for a layer. An empty value is detected automatically."""

    axes: str = ""
    pixel_size: str = ""
    unit: str = _DEFAULT_UNIT
    level: int | None = None
    keep_bar: bool = False


class _Registration(NamedTuple):
    """The study image that a layer displays."""

    history: History
    ref: ImageRef


class InputSelection:
    """Tracks the selected image. Selecting a result, mask or annotation layer selects its image.

    Attributes
    ----------
    layers
        The layers of the selected image: one layer, or one for each channel.
    description
        Their axes and pixel size, with the overrides applied.
    error_message
        Why the selection cannot be segmented, or None.
    mask
        The selected mask layer, or None.
    get_source_layers
        Returns the image layers from which a layer of the plugin derives. The controller sets it.
    """

    changed = Signal()

    def __init__(self, viewer: ViewerModel, session: Session) -> None:
        self.layers: tuple[Image, ...] = ()
        self.description: LayerDescription | None = None
        self.error_message: str | None = None
        self.mask: Layer | None = None
        self.get_source_layers: Callable[[Layer], Sequence[Image]] = lambda layer: ()
        self._viewer = viewer
        self._session = session
        self._geometry: LayerGeometry | None = None
        self._registrations: WeakKeyDictionary[Image, _Registration] = WeakKeyDictionary()
        self._overrides: WeakKeyDictionary[Image, Overrides] = WeakKeyDictionary()
        self._last_selected: tuple[Image, ...] = ()
        self._is_refresh_deferred = False
        viewer.layers.selection.events.changed.connect(self.refresh)
        viewer.layers.events.renamed.connect(self.refresh)
        viewer.layers.events.removed.connect(self.refresh)
        self.refresh()

    @property
    def current_geometry(self) -> LayerGeometry | None:
        """The geometry of the session's current image, which need not be the selected one."""
        return self._geometry if self._session.ref else None

    @property
    def history(self) -> History | None:
        """The history of the study that has the selected image. It need not be the session's."""
        registered = [registration.history for registration in self._list_registrations()]
        for history in (self._session.history, *registered):
            if history is not None and self.find_ref(history) is not None:
                return history
        return None

    @property
    def overrides(self) -> Overrides:
        """The options that the user entered for the selected image."""
        return self._overrides.setdefault(self.layers[0], Overrides())

    @property
    def channel_names(self) -> list[str]:
        """The display name of each channel of the selected image."""
        if len(self.layers) != 1 or self.error_message:
            return [layer.name for layer in self.layers]
        raster = self.make_placeholder_raster()
        if raster.is_colour:
            return ["red", "green", "blue"]
        calibration = self.description.calibration if self.description else None
        file_names = calibration.channel_names if calibration else None
        if file_names and len(file_names) == raster.n_channels:
            return list(file_names)
        return [f"channel {index}" for index in range(raster.n_channels)]

    @property
    def pixel_size(self) -> tuple[float, str]:
        """The size and the unit of the pixels in which `Settings.scale` is measured."""
        if self.error_message or self.description is None:
            return 1.0, "px"
        spacing = self.make_placeholder_raster().spacing
        if not spacing or not self.description.unit:
            return 1.0, "px"
        downsampling = self.layers[0].downsample_factors[self.overrides.level or 0].max()
        return min(spacing) * downsampling, self.description.unit

    @property
    def notes(self) -> list[str]:
        """The warnings from the file's metadata, or a note that the layer has no file metadata."""
        if self.description is None:
            return []
        calibration = self.description.calibration
        if calibration is not None:
            notes = list(calibration.notes)
            if calibration.axes_note and not self.overrides.axes:
                notes.append(calibration.axes_note)
            return notes
        # Sample images never have this metadata, so they need no note.
        if self.layers[0].source.sample:
            return []
        if self.description.unit is None:
            return ["No pixel size, no-data value or map position is known."]
        return ["No no-data value or map position is known."]

    def find_ref(self, history: History) -> ImageRef | None:
        """Return the reference of the selected image in the study of `history`, or None."""
        refs = [entry.ref for entry in self._list_registrations() if entry.history is history]
        # A duplicated layer has no source path. It is a separate image, despite the same file.
        if len(self.layers) == 1 and self.layers[0].source.path:
            file = get_source_file(self.layers[0])
            if file is not None:
                refs.append(file)
        return next((ref for ref in refs if contains_image(history.current, ref)), None)

    def find_layers(self, history: History, ref: ImageRef) -> tuple[Image, ...]:
        """Return the layers that display the image `ref` of the study of `history`."""
        registration = _Registration(history, ref)
        images = self._list_image_layers()
        return _sort_channel_layers(
            [layer for layer in images if self._registrations.get(layer) == registration]
        )

    def register_layers(self, geometry: LayerGeometry, history: History, ref: ImageRef) -> None:
        """Record that the layers of `geometry` display `ref`, which becomes the current image."""
        registration = _Registration(history, ref)
        for layer, previous in list(self._registrations.items()):
            if previous == registration:
                del self._registrations[layer]
        self._registrations.update(dict.fromkeys(geometry.layers, registration))
        self._geometry = geometry

    def restore_layers(self, layers: tuple[Image, ...], history: History, ref: ImageRef) -> None:
        """Register `layers` as the image `ref`, and set their overrides from the study."""
        image = history.current[ref]
        options = image.read
        axes = options.axes or ""
        if not axes and image.held and len(layers) == 1:
            axes = image.held[0].axes
        self._overrides[layers[0]] = Overrides(
            axes=axes,
            pixel_size=" ".join(map(repr, options.spacing or ())),
            unit=options.unit or _DEFAULT_UNIT,
            level=options.level,
            keep_bar=options.keep_bar,
        )
        self.mask = None
        viewer_axes = get_viewer_axes(layers[0], axes or describe_layer(layers[0]).axes)
        self.register_layers(LayerGeometry(layers, viewer_axes), history, ref)

    @contextmanager
    def defer_refresh(self) -> Iterator[None]:
        """Suppress `refresh` within the block, and call it once on exit."""
        self._is_refresh_deferred = True
        try:
            yield
        finally:
            self._is_refresh_deferred = False
            self.refresh()

    def set_overrides(self, **changes: Any) -> None:
        """Set the `Overrides` fields in `changes` for the selected image."""
        if self.layers:
            self._overrides[self.layers[0]] = replace(self.overrides, **changes)
            self.refresh()

    def set_mask(self, layer: Layer | None) -> None:
        """Use `layer` as the mask of the next run."""
        self.mask = layer
        self.refresh()

    def get_geometry(self) -> LayerGeometry:
        """Return the geometry of the selected image, or raise InputError if it is invalid."""
        if self.error_message or self.description is None:
            raise InputError(self.error_message)
        return LayerGeometry(self.layers, get_viewer_axes(self.layers[0], self.description.axes))

    def take_snapshot(self) -> LayerSnapshot:
        """Return a snapshot of the selected image with its description and mask."""
        self.refresh()
        geometry = self.get_geometry()
        assert self.description is not None
        mask = None if self.mask is None else extract_mask(self.mask, geometry)
        return LayerSnapshot.from_layers(
            self.layers, self.description, mask, self.overrides.level, self.overrides.keep_bar
        )

    def make_placeholder_raster(self) -> Raster:
        """Return a raster with the first layer's shape and description, but no pixel storage."""
        assert self.description is not None
        layer = self.layers[0]
        placeholder = np.broadcast_to(np.zeros((), layer.dtype), layer.data.shape)
        return Raster.of(placeholder, self.description.axes, self.description.spacing)

    def refresh(self, *_: object) -> None:
        """Update `layers`, `description` and `error_message` from the viewer's selection."""
        if self._is_refresh_deferred:
            return
        if self.mask not in self._viewer.layers:
            self.mask = None
        self._set_layers(self._find_selected_images())
        self.description = None
        self.error_message = None
        try:
            self._validate_layers()
            self._update_description()
            self.make_placeholder_raster()  # Validates the axes and the spacing.
        except InputError as error:
            self.error_message = str(error)
        self.changed.emit()

    def _list_registrations(self) -> list[_Registration]:
        return [self._registrations[layer] for layer in self.layers if layer in self._registrations]

    def _list_image_layers(self) -> list[Image]:
        return [layer for layer in self._viewer.layers if isinstance(layer, Image)]

    def _find_selected_images(self) -> tuple[Image, ...]:
        selected: set[Layer] = set()
        for layer in self._viewer.layers.selection:
            if layer is self.mask:
                selected.update(self._last_selected)
            else:
                selected.update(self.get_source_layers(layer) or [layer])
        images = self._list_image_layers()
        return _sort_channel_layers([layer for layer in images if layer in selected])

    def _set_layers(self, layers: tuple[Image, ...]) -> None:
        """Set `layers`, and subscribe to the events that change their description."""
        for event_name in _DESCRIPTION_EVENTS:
            for layer in set(self.layers) - set(layers):
                layer.events[event_name].disconnect(self.refresh)
            for layer in set(layers) - set(self.layers):
                layer.events[event_name].connect(self.refresh)
        self.layers = layers
        remaining = tuple(layer for layer in self._last_selected if layer in self._viewer.layers)
        self._last_selected = layers or remaining

    def _validate_layers(self) -> None:
        active = self._viewer.layers.selection.active
        if not self.layers and active is not None:
            raise InputError(f"{active.name} is a {type(active).__name__} layer. Select an image.")
        if not self.layers:
            raise InputError("No Image layer is selected. Open an image and select its layer.")
        shapes = {layer.level_shapes.tobytes() for layer in self.layers}
        has_rgb_layer = any(layer.rgb for layer in self.layers)
        if len(self.layers) > 1 and (len(shapes) > 1 or has_rgb_layer):
            listed = ", ".join(f"{layer.name} {layer.data.shape}" for layer in self.layers)
            raise InputError(
                f"Channel layers must be greyscale and of one shape, but the selection is {listed}."
            )

    def _update_description(self) -> None:
        layer = self.layers[0]
        description = _apply_overrides(layer, self.overrides)
        self.description = description
        axes = description.axes
        if len(self.layers) > 1 and ("C" in axes or "S" in axes):
            raise InputError(
                f"Axes must not contain C or S when each layer is a channel, but they are {axes}."
            )
        if layer.rgb and axes[-1] not in "SC":
            raise InputError(f"Axes of an RGB layer must end in S or C, but they are {axes}.")
        if description.pixel_size and description.spacing is None:
            if self.make_placeholder_raster().spatial_axes == "ZYX":
                raise InputError(
                    f"Axes {axes} need a pixel size along Z. "
                    "Enter the distance between slices under Images, or replace Z with T."
                )
            self.description = replace(description, pixel_size={"Z": 1.0, **description.pixel_size})


def _apply_overrides(layer: Image, overrides: Overrides) -> LayerDescription:
    """Return the description of `layer` with the axes and the pixel size of `overrides`."""
    description = describe_layer(layer)
    axes = overrides.axes.strip().upper() or description.axes
    if axes != description.axes:
        pixel_size, unit = get_layer_pixel_size(layer, axes)
        if description.unit is None or unit:
            description = replace(description, pixel_size=pixel_size, unit=unit)
        description = replace(description, axes=axes)
    if overrides.pixel_size.strip():
        spatial_axes = [axis for axis in axes if axis in "ZYX"]
        pixel_size = _parse_pixel_size(overrides.pixel_size, spatial_axes)
        description = replace(description, pixel_size=pixel_size, unit=overrides.unit)
    return description


def _sort_channel_layers(layers: list[Image]) -> tuple[Image, ...]:
    """Sort unnamed channel `layers` by their number, so that dragging them changes nothing."""
    if len(layers) > 1 and infer_channel_names(layers) is None:
        return tuple(sorted(layers, key=lambda layer: get_natural_sort_key(layer.name)))
    return tuple(layers)


def _parse_pixel_size(text: str, axes: Sequence[str]) -> dict[str, float]:
    """Parse `text` as one size, or as one for each of `axes`.

    Sizes are separated by spaces, so that a decimal comma is never read as a separator.
    """
    separated = text.replace(", ", " ").replace("×", " ").replace("x", " ")
    tokens = separated.replace(",", ".").split()
    message = (
        f"Pixel size must be one positive number, or one for each of {' '.join(axes)} "
        f"separated by spaces, but it is {text!r}."
    )
    try:
        sizes = [float(token) for token in tokens]
    except ValueError:
        raise InputError(message) from None
    if len(sizes) == 1:
        sizes *= len(axes)
    if len(sizes) != len(axes) or not all(0 < size < math.inf for size in sizes):
        raise InputError(message)
    return dict(zip(axes, sizes, strict=True))
