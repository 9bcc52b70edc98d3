"""Retake the pictures in docs/images, from the samples that come with the plugin.

python scripts/screenshots.py [DIRECTORY]
xvfb-run -a -s "-screen 0 1600x1000x24" python scripts/screenshots.py    # with no screen
"""

import argparse
import tempfile
from dataclasses import asdict, replace
from pathlib import Path

import napari
from PIL import Image
from qtpy.QtCore import QEventLoop, QTimer

import napari_texseg as ts
from napari_texseg.plugin import dock
from napari_texseg.plugin.launch import open_dock
from napari_texseg.plugin.state import history
from napari_texseg.plugin.state.maps import MapKind, MapSelection

# Dabs on the micrograph: glands, then stroma.
DABS = {1: [(70, 110), (390, 85), (420, 290), (90, 370)], 2: [(300, 170), (470, 170), (380, 490)]}


class ScreenshotSession:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        # The studies that are saved on the way are none of the user's.
        self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        history.get_data_directory = lambda: Path(self._scratch.name)
        self.viewer = napari.Viewer()
        self.viewer.theme = "dark"
        self.viewer.window.resize(1280, 720)
        self.dock = open_dock(self.viewer)
        self.controller, self.session = self.dock.controller, self.dock.session
        self.session.failed.connect(self._record_error)
        self.controller.confirm = lambda question: True

    def _record_error(self, error: Exception) -> None:
        raise SystemExit(f"The widget failed: {error!r}")

    def wait_until_idle(self) -> None:
        while True:
            loop = QEventLoop()
            QTimer.singleShot(300, loop.quit)
            loop.exec()
            if not self.session.busy:
                return

    def segment_sample(self, sample: str, settings: ts.Settings) -> None:
        self.viewer.layers.clear()
        self.viewer.open_sample("napari-texseg", sample)
        self.dock.get_view(dock.FitOptions).settings.value = asdict(settings)
        self.controller.fit_model()
        self.wait_until_idle()

    def save_screenshot(self, name: str, tab: object) -> None:
        self.dock.show_view(tab)
        self.wait_until_idle()
        pixels = self.viewer.screenshot(canvas_only=False, flash=False)
        Image.fromarray(pixels[..., :3]).save(self.directory / f"{name}.png", optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "directory", nargs="?", type=Path, default=Path(__file__).parents[1] / "docs/images"
    )
    directory = parser.parse_args().directory
    directory.mkdir(parents=True, exist_ok=True)
    screenshots = ScreenshotSession(directory)
    session = screenshots.session

    screenshots.segment_sample("mosaic", ts.Settings())
    screenshots.save_screenshot("classes", dock.ClassCount)

    screenshots.segment_sample("striped_scene", ts.Settings.paper())
    session.set_class_count(2)
    stripes = max(session.study.classes.clusters, key=len)
    session.show_map(MapSelection(MapKind.CLUSTER_POSTERIOR, stripes[0]))
    screenshots.save_screenshot("maps", dock.MapChooser)

    screenshots.segment_sample("micrograph", ts.Settings())
    session.set_study(
        session.study.with_document(replace(session.study.document, only_painted=True))
    )
    screenshots.controller.hints.activate_brush()
    for number, points in DABS.items():
        for point in points:
            screenshots.controller.hints.brush_layer.paint(point, number)
    screenshots.wait_until_idle()
    session.set_study(session.study.rename(1, "gland").rename(2, "stroma"))
    screenshots.save_screenshot("overview", dock.ClassList)
    screenshots.viewer.theme = "light"
    screenshots.controller.show_suggestion()
    screenshots.save_screenshot("hints", dock.ClassList)
    screenshots.controller.suggester.marker_layer.visible = False
    screenshots.viewer.reset_view()
    screenshots.save_screenshot("measure", dock.AreaTable)
    screenshots.viewer.close()


if __name__ == "__main__":
    main()
