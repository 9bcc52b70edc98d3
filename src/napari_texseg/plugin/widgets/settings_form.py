"""The form for `Settings`, generated from its dataclass fields."""

import math
from dataclasses import Field, fields
from typing import Any, Literal, get_args, get_origin, get_type_hints

from magicgui.widgets import CheckBox, ComboBox, Container, FloatSpinBox, Select, SpinBox, Widget
from superqt import QCollapsible

import napari_texseg as ts

from . import parts

_CHANNELS_HEIGHT = 76
_CHOICE_LABELS = {"paper": "Manduchi's original method"}


class LengthField(Container[Widget]):
    """A length that is displayed in physical units. `value` is in pixels, or None for Auto."""

    def __init__(self, min_length: float, max_length: float) -> None:
        super().__init__(layout="horizontal", labels=False)
        self.number = FloatSpinBox(step=None)
        self.auto = CheckBox(value=True, text="Auto")
        self._min_length = min_length
        self._max_length = max_length
        self._length: float | None = None
        self.pixel_size = (1.0, "px")
        self.number.native.setKeyboardTracking(False)
        self.number.changed.connect(self._on_length_edited)
        self.auto.changed.connect(self._on_auto_toggled)
        parts.add_widgets(self, self.number, self.auto)
        self.show_length()

    @property
    def value(self) -> float | None:
        return None if self.auto.value else self._length

    @value.setter
    def value(self, length: float | None) -> None:
        if length:
            length = min(max(length, self._min_length), self._max_length)
        self._length = length
        self.auto.value = length is None
        self.show_length()
        self.changed.emit(self)

    def show_length(self, estimated_length: float | None = None) -> None:
        """Display the length in the unit of `pixel_size`. `estimated_length` applies on Auto."""
        if estimated_length and self.auto.value:
            self._length = estimated_length
        size, unit = self.pixel_size
        spin_box = self.number.native
        with self.number.changed.blocked():
            spin_box.setDecimals(max(0, 1 - math.floor(math.log10(size))))
            spin_box.setRange(self._min_length * size, self._max_length * size)
            spin_box.setSuffix(f" {unit}")
            spin_box.setSpecialValueText("" if self._length else "–")
            spin_box.setValue((self._length or 0) * size)

    def _on_length_edited(self, physical_length: float) -> None:
        size, _ = self.pixel_size
        self.value = physical_length / size

    def _on_auto_toggled(self, is_auto: bool) -> None:
        if is_auto:
            self.value = None
        else:
            self.value = self._length or math.sqrt(self._min_length * 128)


class ChannelField(Container[Widget]):
    """A channel list. `value` is the selected indices, or None if none or all are selected."""

    def __init__(self) -> None:
        super().__init__(labels=False)
        self._names: list[tuple[str, int]] = []
        self.list = Select(choices=lambda _: self._names)
        self.list.max_height = _CHANNELS_HEIGHT
        parts.add_widgets(self, self.list)

    @property
    def value(self) -> tuple[int, ...] | None:
        selected = tuple(sorted(self.list.value))
        return selected if 0 < len(selected) < len(self._names) else None

    @value.setter
    def value(self, channels: tuple[int, ...] | None) -> None:
        self.list.value = [index for index in channels or () if index < len(self._names)]

    def set_names(self, names: list[str]) -> None:
        """List the channels `names`. The selection is preserved if their count is unchanged."""
        entries = [(f"{index}: {name}", index) for index, name in enumerate(names)]
        if entries != self._names:
            selected = self.value if len(names) == len(self._names) else None
            self._names = entries
            self.list.native.clear()
            self.list.reset_choices()
            self.value = selected
        self.visible = len(names) > 1


class SettingsForm(Container[Widget]):
    """One control for each setting. Advanced settings are in a collapsible section."""

    def __init__(self) -> None:
        super().__init__(labels=False)
        self.controls: dict[str, Any] = {}
        self._basic_form = parts.create_form()
        self._advanced_form = parts.create_form()
        for field in fields(ts.Settings):
            control = _create_control(field)
            self.controls[field.name] = control
            control.label = field.metadata["label"]
            control.tooltip = f"<p>{field.metadata['help']}</p>"
            form = self._advanced_form if field.metadata["advanced"] else self._basic_form
            form.append(control)
        collapsible = QCollapsible("More options")
        collapsible.setDuration(0)
        if (layout := collapsible.layout()) is not None:
            layout.setContentsMargins(0, 0, 0, 0)
            layout.setSpacing(0)
        collapsible.addWidget(self._advanced_form.native)
        parts.add_widgets(self, self._basic_form, collapsible)
        self._advanced_form.changed.connect(self.changed)
        self.controls["method"].changed.connect(self._apply_method_defaults)

    @property
    def value(self) -> dict[str, Any]:
        """The keyword arguments for `Settings`. Their combination is not validated."""
        return {name: control.value for name, control in self.controls.items()}

    @value.setter
    def value(self, options: dict[str, Any]) -> None:
        for name, value in dict(options).items():
            self.controls[name].value = value

    def _apply_method_defaults(self, method: str) -> None:
        """Reset the settings whose defaults depend on the method to the defaults of `method`."""
        default_settings = ts.Settings()
        paper_settings = ts.Settings.paper()
        selected_settings = paper_settings if method == "paper" else default_settings
        for name, control in self.controls.items():
            if getattr(default_settings, name) != getattr(paper_settings, name):
                control.value = getattr(selected_settings, name)


def _create_control(field: Field[Any]) -> Any:
    """Create the control for the `Settings` field `field`, according to its type."""
    metadata = field.metadata
    default = field.default
    if isinstance(default, bool):
        return CheckBox(value=default, text=metadata["label"])
    if isinstance(default, int):
        return SpinBox(value=default, min=metadata["min"], max=metadata["max"], step=1)
    value_type = get_type_hints(ts.Settings)[field.name]
    choices: list[tuple[str, object]] = []
    if default is None:
        value_type = get_args(value_type)[0]
        choices.append(("Auto", None))
    if value_type is bool:
        return ComboBox(value=default, choices=[*choices, ("Yes", True), ("No", False)])
    if get_origin(value_type) is Literal:
        choices += [(_CHOICE_LABELS.get(name, name.title()), name) for name in get_args(value_type)]
        combo_box = ComboBox(value=default, choices=choices)
        parts.allow_shrinking(combo_box)
        return combo_box
    if "min" in metadata:
        return LengthField(metadata["min"], metadata["max"])
    return ChannelField()
