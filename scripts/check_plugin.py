"""Check that the installed plugin is valid, and that napari opens each widget and sample."""

import subprocess
import sys
from pathlib import Path

import napari
from npe2 import PluginManager

NAME = "napari-texseg"


def validate_manifest() -> None:
    npe2 = Path(sys.executable).with_name("npe2")
    subprocess.run([npe2, "validate", NAME, "--imports"], check=True)


def open_contributions() -> None:
    viewer = napari.Viewer()
    contributions = PluginManager.instance().get_manifest(NAME).contributions
    if not contributions.widgets or not contributions.sample_data:
        sys.exit("napari lists no widgets or no samples.")
    for sample in contributions.sample_data:
        print("Sample:", [layer.name for layer in viewer.open_sample(NAME, sample.key)])
    for widget in contributions.widgets:
        dock, _ = viewer.window.add_plugin_dock_widget(NAME, widget.display_name)
        print("Widget:", dock.name)
    viewer.close()


if __name__ == "__main__":
    validate_manifest()
    open_contributions()
