"""Time the widgets in a real napari window, beside the baseline in the same run.

    python benchmarks/widget.py                     # on a machine with no screen: xvfb-run -a ...
    python benchmarks/widget.py --slide-side 32768

A picture's time runs from the user's action until the layer holds it and has been handed to the
canvas. "Drawn" adds napari's own drawing of that picture, which is slow without a graphics card.
"""

import argparse
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import baseline
import napari
import numpy as np
import tifffile
from qtpy.QtCore import QEventLoop, QTimer
from qtpy.QtWidgets import QApplication

N_CLASSES, BASELINE_SIDE, TILE, PAN_INTERVAL_MS = 5, 512, 512, 100
N_DABS, N_FILES = 50, 8


def time_call(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


class DockBenchmark:
    def __init__(self) -> None:
        self.viewer = napari.Viewer()
        self.viewer.window.resize(1089, 630)
        self.process_events(500)
        self.opening = time_call(self._open_dock)
        self.session = self.dock.session
        self.session.failed.connect(self._record_error)

    def _open_dock(self) -> None:
        from napari_texseg.plugin import dock
        from napari_texseg.plugin.launch import open_dock

        self.dock = open_dock(self.viewer)
        self.run = self.dock.get_view(dock.RunBar).run.native.click
        self.correcting = dock.ClassList
        self.dock.controller.confirm = lambda question: False
        self.slider = self.dock.get_view(dock.ClassCount).slider
        QApplication.processEvents()

    def _record_error(self, error: Exception) -> None:
        raise SystemExit(f"The widget failed: {error!r}")

    def process_events(self, milliseconds: int) -> None:
        loop = QEventLoop()
        QTimer.singleShot(milliseconds, loop.quit)
        loop.exec()

    def wait_until_idle(self) -> None:
        self.process_events(20)
        while self.session.busy:
            self.process_events(20)

    def time_rendering(self, role: str, action: Callable[[], object]) -> tuple[float, float, float]:
        """Time the first update of the layer `role`, its first draw, and its exact result."""
        first, drawn, exact = [], [], []

        def record_update(buffer: object) -> None:
            if buffer.role == role and buffer is not earlier:
                first.append(time.perf_counter())
                exact.extend(first[-1:] if buffer.exact_tiles.all() else [])

        def record_draw() -> None:
            drawn.extend([time.perf_counter()] if first else [])

        self.wait_until_idle()
        renderer, canvas = self.session.renderer, self.viewer.window._qt_viewer.canvas.native
        earlier = renderer.buffers.get(role)
        renderer.buffer_updated.connect(record_update)
        canvas.frameSwapped.connect(record_draw)
        start = time.perf_counter()
        action()
        while not (exact and drawn):
            self.process_events(20)
        renderer.buffer_updated.disconnect(record_update)
        canvas.frameSwapped.disconnect(record_draw)
        return first[0] - start, drawn[0] - start, exact[0] - start


def time_interactions(
    window: DockBenchmark, side: int, repeats: int
) -> Iterable[tuple[str, list[float]]]:
    from napari_texseg import synthetic
    from napari_texseg.plugin.state.maps import MapKind, MapSelection

    def compute_median_time(role: str, actions: Iterable[Callable[[], object]]) -> list[float]:
        times = [window.time_rendering(role, action) for action in actions]
        return [statistics.median(column) for column in zip(*times, strict=True)]

    def generate_merges() -> Iterable[Callable[[], object]]:
        for _ in range(repeats):
            session.set_class_count(N_CLASSES + 2)
            yield partial(session.edit_classes, "merge", session.study.classes.ids[-2:])
            window.wait_until_idle()
            session.undo()

    session, run = window.session, window.run
    image, truth = synthetic.mosaic((side, side), N_CLASSES, colour=True)
    window.viewer.add_image(image)
    yield "first run", compute_median_time("classes", [run])
    yield "run", compute_median_time("classes", [run] * repeats)
    session.set_class_count(1)
    slide = partial(setattr, window.slider, "value")
    yield (
        "slider step",
        compute_median_time("classes", [partial(slide, 3 + n) for n in range(repeats)]),
    )
    yield "merge", compute_median_time("classes", generate_merges())
    session.set_class_count(N_CLASSES)
    for kind in list(MapKind)[:4]:
        session.show_map(MapSelection(kind))
        steps = [partial(session.step_map, 1)] * repeats
        yield f"next map: {kind.label.lower()}", compute_median_time(kind.role, steps)
    session.show_map(None)

    hints, rng = window.dock.controller.hints, np.random.default_rng(0)
    hints.activate_brush()
    dabs = [
        partial(hints.brush_layer.paint, rng.choice(np.argwhere(truth == number)), number)
        for number in 1 + np.arange(N_DABS + repeats) % N_CLASSES
    ]
    yield "first dab", compute_median_time("classes", dabs[:1])
    for dab in dabs[1:N_DABS]:
        dab()
    yield f"dab, after {N_DABS}", compute_median_time("classes", dabs[N_DABS:])
    window.wait_until_idle()
    window.viewer.layers.clear()


def time_navigation(
    window: DockBenchmark, side: int, repeats: int
) -> Iterable[tuple[str, list[float]]]:
    """Time steps through a directory, slowly enough that the next image is prefetched."""
    from napari_texseg import synthetic

    with tempfile.TemporaryDirectory() as directory:
        image = synthetic.mosaic((side, side), N_CLASSES, colour=True)[0]
        for number in range(N_FILES):
            tifffile.imwrite(Path(directory, f"{number}.tif"), np.roll(image, 99 * number, axis=0))
        window.dock.open_path(Path(directory))
        window.wait_until_idle()
        window.dock.show_view(window.correcting)
        yield f"run on {N_FILES} files", list(window.time_rendering("classes", window.run))
        navigator = window.dock.controller.navigator
        for name, by in {"next image": 1, "another image, not labelled ahead": 3}.items():
            steps = [partial(_step_images, navigator, window.session, by)] * repeats
            times = [window.time_rendering("classes", step) for step in steps]
            yield name, [statistics.median(column) for column in zip(*times, strict=True)]
        yield "next spot-check point", time_spot_check(window, 8 * repeats)
        window.wait_until_idle()
        window.viewer.layers.clear()


def time_spot_check(window: DockBenchmark, count: int) -> list[float]:
    """Time the latency from an answer to the next point's image, at five answers a second."""
    from napari_texseg.plugin.checking.spot_check_panel import SpotCheckPanel

    panel, times = window.dock.show_view(SpotCheckPanel), []
    panel.start_button.native.click()
    window.wait_until_idle()
    for _ in range(count):
        window.process_events(200)
        start = time.perf_counter()
        next(iter(panel.dialog.class_buttons.values())).native.click()
        while panel.dialog.images is None:
            window.process_events(1)
        held = time.perf_counter() - start
        panel.dialog.native.repaint()
        times.append((held, time.perf_counter() - start, held))
    panel.dialog.close()
    return [statistics.median(column) for column in zip(*times, strict=True)]


def _step_images(navigator: object, session: object, by: int) -> None:
    navigator.show_image(session.index + by)


def write_slide(path: Path, side: int) -> None:
    """Write a pyramidal TIFF of `side` x `side` pixels that repeats one mosaic."""
    from napari_texseg import synthetic

    period = np.pad(synthetic.mosaic((1024, 1024), N_CLASSES)[0], (0, 1024), "symmetric")
    steps = [4**level for level in range(6) if side // 4**level >= TILE // 2]
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for step in steps:
            spans = [np.arange(at, at + TILE) * step % 2048 for at in range(0, side // step, TILE)]
            file.write(
                (period[np.ix_(rows, columns)] for rows in spans for columns in spans),
                shape=(side // step,) * 2,
                dtype=period.dtype,
                tile=(TILE, TILE),
                **({"subifds": len(steps) - 1} if step == 1 else {"subfiletype": 1}),
            )


def time_panning(window: DockBenchmark, side: int, steps: int) -> str:
    """Pan a slide during labelling, and record the longest latencies of the event loop."""

    def pan_camera() -> list[float]:
        waits = []
        for step in range(steps):
            start = time.perf_counter()
            camera.center = (side / 2, side * (0.1 + 0.8 * step / steps))
            window.process_events(PAN_INTERVAL_MS)
            waits.append(1000 * (time.perf_counter() - start) - PAN_INTERVAL_MS)
        return waits

    camera, renderer = window.viewer.scene.camera, window.session.renderer
    with tempfile.TemporaryDirectory() as directory:
        write_slide(path := Path(directory, "slide.tif"), side)
        window.viewer.open(path, plugin="napari-texseg")
        camera.zoom = 0.5
        alone, start = pan_camera(), time.perf_counter()
        window.run()
        while window.dock.controller.results.get_layer("classes") is None:
            window.process_events(20)
        first = time.perf_counter() - start
        busy, done = pan_camera(), renderer.buffers["classes"].exact_tiles.mean()
        window.viewer.layers.clear()
        window.process_events(1000)
    return (
        f"Slide of {side} x {side}: first labels after {first:.1f} s. A pan held the window up for "
        f"{np.median(busy):.0f} ms (at most {max(busy):.0f}) while {done:.0%} of it was labelled, "
        f"and for {np.median(alone):.0f} ms (at most {max(alone):.0f}) before the run."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--side", type=int, default=1024)
    parser.add_argument("--baseline-side", type=int, default=BASELINE_SIDE)
    parser.add_argument("--slide-side", type=int, default=16384, help="0 leaves the slide out")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()

    window = DockBenchmark()
    from napari_texseg import synthetic
    from napari_texseg.plugin.state import history

    # The studies that are saved on the way are none of the user's.
    scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    history.get_data_directory = lambda: Path(scratch.name)
    image = synthetic.mosaic((options.baseline_side,) * 2, N_CLASSES)[0]
    window.process_events(3000)
    baseline_seconds = time_call(lambda: baseline.segment(image, N_CLASSES))

    def format_cell(taken: float) -> str:
        return f"{1000 * taken:.0f} ms (1/{baseline_seconds / taken:.1f})"

    print(f"Baseline: {baseline_seconds:.2f} s. Opening the dock: {format_cell(window.opening)}.\n")
    print(f"| At {options.side} x {options.side} | First picture | Drawn | Exact picture |")
    print("|---|---|---|---|")
    for name, times in itertools.chain(
        time_interactions(window, options.side, options.repeats),
        time_navigation(window, options.side, options.repeats),
    ):
        print(f"| {name} | {' | '.join(map(format_cell, times))} |", flush=True)
    if options.slide_side:
        print("\n" + time_panning(window, options.slide_side, 10 * options.repeats))
    window.process_events(1500)
    window.viewer.close()


if __name__ == "__main__":
    main()
