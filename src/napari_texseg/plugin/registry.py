"""The registry of controllers, which holds one for each napari viewer."""

from functools import cache
from weakref import WeakValueDictionary

from napari.components import ViewerModel
from qtpy.QtCore import QCoreApplication, QTimer

from .dispatcher import get_dispatcher
from .state.warm_up import start_warm_up
from .viewer.controller import Controller
from .widgets import dialogs

_WARM_UP_DELAY_MS = 300

_controllers: WeakValueDictionary[int, Controller] = WeakValueDictionary()


def get_controller(viewer: ViewerModel) -> Controller:
    """Return the controller of `viewer`, creating it on first use.

    The controller outlives the dock, so closing the dock loses no work.
    """
    # Widgets receive a proxy, which returns a different object for a layer on each access.
    viewer = getattr(viewer, "__wrapped__", viewer)
    controller = _controllers.get(id(viewer))
    if controller is None:
        controller = Controller(viewer, get_dispatcher().dispatch_call, _ask_confirmation)
        _controllers[id(viewer)] = controller
        _install_process_hooks()
    return controller


def _ask_confirmation(question: str) -> bool:
    # The function is looked up on each call, so that tests and scripts can replace it.
    return dialogs.ask_confirmation(question)


def _cancel_all_sessions() -> None:
    for controller in list(_controllers.values()):
        controller.session.cancel_all()


@cache
def _install_process_hooks() -> None:
    """Schedule the warm-up, and the cancellation of all work when Qt quits, once per process."""
    QTimer.singleShot(_WARM_UP_DELAY_MS, start_warm_up)
    application = QCoreApplication.instance()
    if application is not None:
        application.aboutToQuit.connect(_cancel_all_sessions)
