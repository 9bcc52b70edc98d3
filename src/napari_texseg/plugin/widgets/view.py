"""The base class of the views, with signal connection and error reporting."""

from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakMethod

from magicgui.widgets import Container, PushButton, Widget
from psygnal import Signal, SignalInstance
from qtpy.compat import isalive
from qtpy.QtWidgets import QWidget

from ...core.errors import InputError
from ..viewer.controller import Controller
from . import parts


class DockView(Container[Widget]):
    """A section of the dock that displays the state of `controller` and forwards user actions."""

    activated = Signal()
    """Emitted when the view's tab becomes the current tab."""
    deactivated = Signal()
    """Emitted when another tab becomes the current tab."""
    stretch = 0
    """The vertical stretch factor of the view within its tab."""

    def __init__(self, controller: Controller, layout: str = "vertical") -> None:
        super().__init__(layout=layout, labels=False)
        self.controller = controller
        self.session = controller.session
        self.add_widgets()

    def add_widgets(self, *widgets: Widget | QWidget) -> None:
        """Append `widgets` to the layout."""
        parts.add_widgets(self, *widgets)

    def connect_signals(self, slot: Callable[..., object], *signals: SignalInstance) -> None:
        """Connect `signals` to the method `slot` until Qt deletes this view.

        The connection is weak, because the controller outlives the view.
        """
        for signal in signals:
            signal.connect(make_weak_callback(slot))

    def create_button(self, text: str, tooltip: str, action: Callable[[], object]) -> PushButton:
        """Create a button with `text` and `tooltip` that passes `action` to `run_action`."""
        button = PushButton(text=text, tooltip=tooltip)
        button.changed.connect(lambda: self.run_action(action))
        if len(text) == 1:
            button.max_width = 30
        return button

    def run_action(self, action: Callable[[], object]) -> None:
        """Call `action`, and report an `InputError` in the status line."""
        try:
            action()
        except InputError as error:
            self.session.failed.emit(error)


def make_weak_callback(method: Callable[..., object]) -> Callable[..., None]:
    """Return a weak wrapper of a view's `method`, which does nothing once Qt deletes the view."""
    return partial(_call_if_alive, WeakMethod(method))


def _call_if_alive(slot: WeakMethod[Any], *args: object) -> None:
    method = slot()
    if method is not None and isalive(method.__self__.native):
        method(*args)
