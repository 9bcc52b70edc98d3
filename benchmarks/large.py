"""Time `texseg segment` from a large tiled TIFF to OME-Zarr, beside the baseline in the same run.

    python benchmarks/large.py                  # 32,768 x 32,768, and a tenth of that area
    python benchmarks/large.py --side 8192 --colour --compression jpeg

Times are those of the whole process, the fit included. The input repeats one generated mosaic,
mirrored so that it has no seams, and needs its full size on disk. It needs Linux or macOS.
"""

import argparse
import math
import tempfile
from pathlib import Path

import numpy as np
import tifffile
import zarr
from speed import TEXSEG, SpeedBenchmark, Timing, measure_process

from napari_texseg import synthetic

N_CLASSES, MOSAIC, TILE, BASELINE_SIDE = 4, 1024, 512, 512


def mirror_array(array: np.ndarray) -> np.ndarray:
    return np.pad(array, [(0, MOSAIC)] * 2 + [(0, 0)] * (array.ndim - 2), "symmetric")


def write_input(path: Path, period: np.ndarray, side: int, compression: str | None) -> None:
    starts = [start % len(period) for start in range(0, side, TILE)]
    tifffile.imwrite(
        path,
        (period[y : y + TILE, x : x + TILE] for y in starts for x in starts),
        shape=(side, side, *period.shape[2:]),
        dtype=period.dtype,
        tile=(TILE, TILE),
        compression=compression,
        bigtiff=True,
    )


def compute_accuracy(labels: zarr.Array, truth: np.ndarray) -> float:
    """Return the accuracy of `labels` in percent, on evenly spaced rows."""
    rows = np.linspace(0, labels.shape[0] - 1, 16).astype(int)
    expected = truth[np.ix_(rows % len(truth), np.arange(labels.shape[1]) % len(truth))]
    return 100 * synthetic.agreement(expected, np.stack([labels[row] for row in rows]))


def run_benchmark(
    scene: list[np.ndarray], side: int, options: argparse.Namespace
) -> tuple[Timing, float]:
    with tempfile.TemporaryDirectory(dir=options.directory) as directory:
        write_input(path := Path(directory, "slide.tif"), scene[0], side, options.compression)
        flags = "--output", directory, "--format", "zarr", "--classes", N_CLASSES, "--quiet"
        timing, _ = measure_process(TEXSEG, "segment", path, *flags)
        return timing, compute_accuracy(
            zarr.open_array(Path(directory, "slide_classes.ome.zarr/0")), scene[1]
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--side", type=int, default=32768)
    parser.add_argument("--colour", action="store_true")
    parser.add_argument("--compression", choices=("zlib", "jpeg"))
    parser.add_argument("--directory", type=Path, help="where to put the temporary files")
    options = parser.parse_args()

    scene = synthetic.mosaic((MOSAIC, MOSAIC), N_CLASSES, colour=options.colour)
    scene = [mirror_array(array) for array in scene]
    with tempfile.TemporaryDirectory() as directory:
        baseline = SpeedBenchmark(Path(directory), [BASELINE_SIDE], 0, []).baseline.seconds
    run_benchmark(scene, TILE, options)  # compiles the kernels, if that is still to do
    print(f"Baseline: {baseline:.2f} s at {BASELINE_SIDE} x {BASELINE_SIDE}\n")
    print("| Side | Seconds | Peak MB | Mpx a second | x baseline's rate | Accuracy |")
    print("|---:|---:|---:|---:|---:|---:|")
    seconds = []
    for side in (round(options.side / math.sqrt(10)), options.side):
        timing, right = run_benchmark(scene, side, options)
        rate = side**2 / timing.seconds
        seconds.append(timing.seconds)
        print(
            f"| {side} | {timing.seconds:.1f} | {timing.peak_bytes / 1e6:.0f} | {rate / 1e6:.2f} "
            f"| {rate * baseline / BASELINE_SIDE**2:.0f} | {right:.1f} |",
            flush=True,
        )
    print(f"\nTen times the pixels took {seconds[1] / seconds[0]:.1f} times as long.")
    print(f"At the last rate, 100,000 x 100,000 pixels take {1e10 / rate / 60:.0f} minutes.")


if __name__ == "__main__":
    main()
