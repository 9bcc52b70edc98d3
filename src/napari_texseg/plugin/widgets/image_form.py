"""The form for an image's pixel size, pyramid level and mask."""

from collections.abc import Callable

from magicgui.widgets import CheckBox, LineEdit
from napari.layers import Layer

from ..viewer.annotations import MASK_TYPES
from ..viewer.controller import Controller
from ..viewer.description import LayerDescription
from ..viewer.inputs import Overrides
from . import parts
from .view import DockView

_UNITS = ["nm", "µm", "mm", "cm", "m"]
_SIZE_HELP = (
    "<p>One size for all axes, or one for each separated by spaces, such as 2 0.5 0.5. "
    "Default: read from the layer or its file.</p>"
)


class LayerSelector(parts.DropDown):
    """A combo box of the viewer's layers of `types`, excluding those that the plugin created."""

    def __init__(
        self,
        controller: Controller,
        types: tuple[type[Layer], ...],
        on_selected: Callable[[Layer | None], object],
        tooltip: str,
        label: str = "",
    ) -> None:
        super().__init__(tooltip, lambda index: on_selected(self._layers[index]), label)
        self._controller = controller
        self._types = types
        self._layers: list[Layer | None] = [None]

    def show_selection(self, selected: Layer | None) -> None:
        """Update the list of layers, and display `selected` as the current item."""
        get_source_layers = self._controller.inputs.get_source_layers
        self._layers = [None] + [
            layer
            for layer in self._controller.viewer.layers
            if layer is selected
            or (isinstance(layer, self._types) and not get_source_layers(layer))
        ]
        names = ["no layer" if layer is None else layer.name for layer in self._layers]
        self.set_items(names, self._layers.index(selected) if selected in self._layers else 0)


class ImageForm(DockView):
    """Controls that override the metadata of the selected image, or of all images."""

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        inputs = controller.inputs
        self.pixel_size = LineEdit(tooltip=_SIZE_HELP)
        self.unit = parts.DropDown("The unit of the pixel size.", self._on_pixel_size_edited)
        self.level = parts.DropDown(
            "The pyramid level of a multiscale image to analyse.", self._on_level_selected, "Level"
        )
        mask_tooltip = "Only pixels inside this layer's labels or shapes are analysed."
        self.mask = LayerSelector(controller, MASK_TYPES, self._on_mask_selected, mask_tooltip)
        self.size_for_all = CheckBox(
            value=True, text="All", tooltip="For every image of the study."
        )
        self.mask_for_all = CheckBox(text="All", tooltip="For every image of the study.")
        self.keep_bar = CheckBox(text="Include bars and no-data values")
        size_row = parts.create_row(
            self.pixel_size, self.unit, self.size_for_all, label="Pixel size"
        )
        mask_row = parts.create_row(self.mask, self.mask_for_all, label="Mask")
        self.add_widgets(parts.create_form(size_row, self.level, mask_row, self.keep_bar))
        self.keep_bar.native.clicked.connect(self._on_keep_bar_toggled)
        self.mask_for_all.changed.connect(self._on_mask_scope_toggled)
        self.pixel_size.native.editingFinished.connect(self._on_pixel_size_edited)
        self.connect_signals(self._refresh, inputs.changed, self.session.image_opened)
        self._refresh()

    def _on_pixel_size_edited(self, *_: object) -> None:
        inputs = self.controller.inputs
        size = self.pixel_size.value
        unit = self.unit.current_choice
        self.pixel_size.native.setModified(False)
        if inputs.layers and (size, unit) != (inputs.overrides.pixel_size, inputs.overrides.unit):
            inputs.set_overrides(pixel_size=size, unit=unit)
            self._apply_options(["spacing", "unit"] if self.size_for_all.value else [])

    def _on_level_selected(self, index: int) -> None:
        self.controller.inputs.set_overrides(level=index - 1 if index else None)
        self._apply_options(["level"])

    def _on_keep_bar_toggled(self) -> None:
        self.controller.inputs.set_overrides(keep_bar=self.keep_bar.value)
        self._apply_options(["keep_bar"])

    def _on_mask_selected(self, layer: Layer | None) -> None:
        self.controller.inputs.set_mask(layer)
        self._apply_options(["mask"] if self.mask_for_all.value else [], remove_mask=layer is None)

    def _on_mask_scope_toggled(self, for_all_images: bool) -> None:
        self._apply_options(["mask"] if for_all_images else [])

    def _apply_options(self, shared_options: list[str], remove_mask: bool = False) -> None:
        """Apply the form to the selected image, and the `shared_options` to all images."""
        changes = {"mask": None} if remove_mask else {}
        self.run_action(lambda: self.controller.apply_image_options(shared_options, **changes))

    def _refresh(self) -> None:
        inputs = self.controller.inputs
        self._update_mask_selector()
        history = inputs.history
        has_multiple_images = history is not None and len(history.current.images) > 1
        self.size_for_all.visible = has_multiple_images
        self.mask_for_all.visible = has_multiple_images
        description = inputs.description
        self.level.visible = bool(description and inputs.layers[0].multiscale)
        self.pixel_size.enabled = description is not None
        overrides = inputs.overrides if description else Overrides()
        self.keep_bar.visible = description is not None
        self.keep_bar.value = overrides.keep_bar
        unit = description.unit if description and description.unit else overrides.unit
        units = list(dict.fromkeys([*_UNITS, unit]))
        self.unit.set_items(units, units.index(unit))
        if not self.pixel_size.native.isModified():
            self.pixel_size.value = overrides.pixel_size
        self.pixel_size.native.setPlaceholderText(_format_pixel_size(description))
        if description is not None:
            shapes = [" × ".join(map(str, shape)) for shape in inputs.layers[0].level_shapes]
            levels = [f"{level}: {shape}" for level, shape in enumerate(shapes)]
            index = 0 if overrides.level is None else overrides.level + 1
            self.level.set_items(["as the scale implies", *levels], index)

    def _update_mask_selector(self) -> None:
        """Display the mask layer, or a placeholder if the mask exists only in the study."""
        inputs = self.controller.inputs
        self.mask.show_selection(inputs.mask)
        history = inputs.history
        if inputs.mask is not None or history is None:
            return
        ref = inputs.find_ref(history)
        if ref is not None and history.current[ref].mask is not None:
            self.mask.native.setPlaceholderText("as saved")
            self.mask.native.setCurrentIndex(-1)


def _format_pixel_size(description: LayerDescription | None) -> str:
    """Format the pixel size of `description`, as one number if it is isotropic."""
    if description is None or description.unit is None:
        return "unknown"
    sizes = [description.pixel_size.get(axis) for axis in description.axes if axis in "ZYX"]
    if len(set(sizes)) == 1:
        sizes = sizes[:1]
    return " ".join(f"{size:.5g}" if size else "?" for size in sizes)
