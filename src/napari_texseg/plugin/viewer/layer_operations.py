"""Operations on napari layers and viewers that several viewer components share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer
from napari.utils.colormaps import DirectLabelColormap

from ...core.legend import Style
from ..state.session import Session
from .description import describe_layer, get_viewer_axes

_EXCLUDED_COLOUR = "#808080"


def redirect_undo(layer: Labels, session: Session) -> None:
    """Make napari's undo and redo keys on `layer` act on `session`.

    Layers are reused across images, so the layer's own history may belong to another image.
    """
    layer.undo = session.undo
    layer.redo = session.redo


def set_layer_transform(layer: Layer, transform: dict[str, Any]) -> None:
    """Set each attribute in `transform` on `layer`, skipping those that are unchanged."""
    for name, value in transform.items():
        current = getattr(layer, name)
        if not np.array_equal(getattr(current, "affine_matrix", current), value):
            setattr(layer, name, value)


def make_class_colormap(styles: Iterable[Style]) -> DirectLabelColormap:
    """Return the colormap of `styles`. Background is transparent, and excluded pixels are grey."""
    colours = {style.id: style.colour for style in styles if not style.background}
    return DirectLabelColormap(color_dict={None: "transparent", 0: _EXCLUDED_COLOUR} | colours)


@contextmanager
def preserve_selection(viewer: ViewerModel) -> Iterator[None]:
    """Restore the layer selection of `viewer` on exit, since napari selects each added layer."""
    selected = set(viewer.layers.selection)
    yield
    viewer.layers.selection = selected


def display_yx_axes(viewer: ViewerModel, layer: Image) -> None:
    """Reorder the dimensions of `viewer` to display Y and X if `layer` has axes after them."""
    axes = get_viewer_axes(layer, describe_layer(layer).axes)
    if layer not in viewer.layers or axes.endswith("YX"):
        return
    ndim = viewer.dims.ndim
    displayed = [ndim - len(axes) + axes.index(letter) for letter in "YX"]
    sliced = [axis for axis in range(ndim) if axis not in displayed]
    viewer.dims.order = (*sliced, *displayed)
    fit_view(viewer, layer)


def fit_view(viewer: ViewerModel, layer: Image) -> None:
    """Fit the camera to `layer` alone, since hidden results of another image may be larger."""
    # napari assumes that the given layers have the axes and units of the viewer.
    matches_viewer = layer.ndim == viewer.dims.ndim and viewer.layers.units in (None, layer.units)
    viewer.reset_view(layers=[layer] if matches_viewer else None)
