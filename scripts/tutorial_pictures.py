"""Follow docs/tutorial.md in a real window, and retake its pictures.

python scripts/tutorial_pictures.py
xvfb-run -a -s "-screen 0 1600x1000x24" python scripts/tutorial_pictures.py    # with no screen
"""

import contextlib
import tempfile
import time
from pathlib import Path

import numpy as np
from screenshots import ScreenshotSession

import napari_texseg as ts
from napari_texseg.plugin import dock
from napari_texseg.plugin.state import history

DOCS = Path(__file__).resolve().parents[1] / "docs"


def write_images() -> dict[str, np.ndarray]:
    """Run the tutorial's first example, and return each image's ground truth."""
    names: dict = {}
    exec((DOCS / "tutorial.md").read_text("utf-8").split("```python")[1].split("```")[0], names)
    return names["truths"]


def paint_annotations(screenshots: ScreenshotSession, truths: list[np.ndarray]) -> None:
    session, controller = screenshots.session, screenshots.controller
    screenshots.dock.show_view(dock.HintTools).only_painted.native.click()
    session.update_image(strokes=ts.synthetic.dabs(truths[session.index], per_class=3))
    screenshots.wait_until_idle()
    session.set_study(session.study.rename(1, "ferrite").rename(2, "pearlite"))
    for _ in range(10):
        suggestion = session.study.where_to_paint()[0]
        controller.show_image(suggestion.image, after_show=controller.hints.activate_brush)
        screenshots.wait_until_idle()
        controller.hints.brush_layer.paint(
            suggestion.position, truths[suggestion.image][suggestion.position]
        )
        screenshots.wait_until_idle()


def answer_spot_check(screenshots: ScreenshotSession, truths: list[np.ndarray]) -> None:
    panel = screenshots.dock.show_view(dock.SpotCheckPanel)
    panel.start_button.native.click()
    is_taken = False
    for point in range(200):
        while panel.dialog is None or panel.dialog.images is None:
            screenshots.wait_until_idle()
        image, position = screenshots.session.study.document.check.position(point)
        if not is_taken and point > 60 and all(140 < at < 244 for at in position):
            screenshots.wait_until_idle()
            is_taken = panel.dialog.native.grab().save(
                str(screenshots.directory / "tutorial-point.png")
            )
        panel.dialog.record_answer(int(truths[image][position]))
    panel.dialog.close()


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        by_name, screenshots = write_images(), ScreenshotSession(DOCS / "images")
        history.get_data_directory = lambda: Path(scratch, "saved")
        screenshots.viewer.window.resize(1280, 720)
        screenshots.dock.open_path(Path("steel"))
        screenshots.wait_until_idle()
        screenshots.controller.fit_model()
        screenshots.wait_until_idle()
        truths = [by_name[image.ref.name] for image in screenshots.session.study.images]
        paint_annotations(screenshots, truths)
        answer_spot_check(screenshots, truths)
        screenshots.controller.viewer.reset_view()
        screenshots.dock.show_view(dock.SummaryPanel)
        screenshots.wait_until_idle()
        screenshots.save_screenshot("tutorial-summary", dock.SummaryPanel)
        print(screenshots.session.study.checked().describe())
        screenshots.viewer.close()
        time.sleep(2)  # The study saves itself once more.


if __name__ == "__main__":
    main()
