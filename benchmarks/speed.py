"""Time each feature through the library and the command, beside the baseline in the same run.

    python benchmarks/speed.py                            # every section
    python benchmarks/speed.py library --only segment --sides 512

Each row is a new process, whose peak memory includes Python, the libraries and the input. Library
times are warm, and command times are those of the whole process. The baseline runs at the first
of --sides. It needs Linux or macOS. widget.py times the widgets, and large.py a whole slide.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import workloads
from workloads import COMMAND, LIBRARY, Inputs, count_input_pixels

import napari_texseg as ts

TEXSEG = Path(sys.executable).with_name("texseg")
SMALL_ONLY = {"segment 40 channels", "segment bleaching", "save and load", "summarise"}
SMALL_ONLY |= {name for name in LIBRARY if "batch" in name or "study" in name}

# A child inherits its parent's peak memory, so a small process stands between them.
MONITOR_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(time.perf_counter() - start, peak * (1 if sys.platform == "darwin" else 1024))
"""


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_bytes: int
    checksum: int = 0


def measure_process(*command: object, **environment: str) -> tuple[Timing, list[str]]:
    """Run `command`, and return its time, peak memory and lines of standard output."""
    arguments = [sys.executable, "-c", MONITOR_SCRIPT, *map(str, command)]
    done = subprocess.run(arguments, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    *printed, last = done.stdout.splitlines()
    seconds, peak = last.split()
    return Timing(float(seconds), int(peak)), printed


@dataclass(frozen=True)
class SpeedBenchmark:
    directory: Path
    sides: list[int]
    largest: int
    only: list[str]

    @cached_property
    def baseline(self) -> Timing:
        return self.time_library_call("baseline", Inputs(self.sides[0], self.directory))

    def select_workloads(
        self, names: Iterable[str], small_only: set[str]
    ) -> Iterator[tuple[str, Inputs]]:
        for side in self.sides:
            inputs = Inputs(side, self.directory)
            for name in names:
                usual = side == self.sides[0] or name not in small_only
                if name != "baseline" and (
                    any(w in name for w in self.only) if self.only else usual
                ):
                    yield name, inputs

    def time_library_call(self, name: str, inputs: Inputs, **environment: str) -> Timing:
        LIBRARY[name](inputs)  # stores the inputs, so that making them is not counted
        command = sys.executable, workloads.__file__, name, inputs.side, self.directory
        timing, printed = measure_process(*command, **environment)
        return replace(timing, **json.loads(printed[-1]))

    def time_command(self, name: str, inputs: Inputs, **environment: str) -> Timing:
        arguments = (
            "segment",
            *COMMAND[name](inputs),
            "--output",
            inputs.create_temporary_directory(),
        )
        return measure_process(TEXSEG, *arguments, **environment)[0]

    def format_row(self, title: str, timing: Timing, pixels: int = 0) -> str:
        ratio = self.baseline.seconds / timing.seconds
        rate = f"{ratio * pixels / self.sides[0] ** 2:.1f}" if pixels else ""
        return (
            f"| {title:42} | {pixels / 1e6:6.2f} | {timing.seconds:7.3f} "
            f"| {timing.peak_bytes / 1e6:5.0f} | {ratio:7.1f} | {rate:>7} |"
        )


def time_startup(bench: SpeedBenchmark) -> Iterator[str]:
    """Startup"""
    inputs = Inputs(bench.sides[0], bench.directory)
    ts.segment(inputs.colour)  # fills the cache of compiled kernels
    for title, measure in {
        "import napari_texseg": lambda: measure_process(
            sys.executable, "-c", "import napari_texseg"
        )[0],
        "texseg --help": lambda: measure_process(TEXSEG, "--help")[0],
        "texseg segment": lambda: bench.time_command("segment colour", inputs),
    }.items():
        yield bench.format_row(title, min((measure() for _ in range(3)), key=lambda t: t.seconds))
    first = bench.time_command(
        "segment colour", inputs, NUMBA_CACHE_DIR=str(inputs.create_temporary_directory())
    )
    yield bench.format_row("texseg segment, nothing yet compiled", first)


def time_library(bench: SpeedBenchmark) -> Iterator[str]:
    """Library calls"""
    for name, inputs in bench.select_workloads(LIBRARY, SMALL_ONLY):
        yield bench.format_row(
            name, bench.time_library_call(name, inputs), count_input_pixels(name, inputs)
        )


def time_commands(bench: SpeedBenchmark) -> Iterator[str]:
    """Command line"""
    large_too = {"segment colour", "segment volume", "predict", "export zarr", "batch"}
    for name, inputs in bench.select_workloads(COMMAND, set(COMMAND) - large_too):
        if inputs.side == bench.sides[0]:
            bench.time_command(name, inputs)  # compiles the bytecode that it needs
        yield bench.format_row(
            name, bench.time_command(name, inputs), count_input_pixels(name, inputs)
        )


def time_thread_scaling(bench: SpeedBenchmark) -> Iterator[str]:
    """One thread against two"""
    inputs, pixels = Inputs(bench.largest, bench.directory), bench.largest**2
    for name in ("predict", "segment colour"):
        one, two = (bench.time_library_call(name, inputs, TEXSEG_THREADS=count) for count in "12")
        labels = "same" if one.checksum == two.checksum else "OTHER"
        yield bench.format_row(f"{name}, one", one, pixels)
        gain = one.seconds / two.seconds
        yield bench.format_row(f"{name}, two: {gain:.2f}x, {labels} labels", two, pixels)


SECTIONS = {
    "start": time_startup,
    "cores": time_thread_scaling,
    "library": time_library,
    "command": time_commands,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sections", nargs="*", help=f"from {', '.join(SECTIONS)} (default: all)")
    parser.add_argument("--sides", type=int, nargs="+", default=[512, 2048])
    parser.add_argument("--largest", type=int, default=4096, help="the side for the section cores")
    parser.add_argument("--only", nargs="+", default=[], help="words in the rows to run")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"there is no section {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as directory:
        # pip compiles bytecode as it installs, but not every installer does.
        os.environ.update(PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=f"{directory}/bytecode")
        bench = SpeedBenchmark(Path(directory), options.sides, options.largest, options.only)
        print("| Work | Megapixels | Seconds | Peak MB | Times faster | Times the pixel rate |")
        print("|---|--:|--:|--:|--:|--:|")
        print(bench.format_row("baseline", bench.baseline, options.sides[0] ** 2))
        for name in options.sections or SECTIONS:
            print(f"| **{SECTIONS[name].__doc__}** | | | | | |")
            for row in SECTIONS[name](bench):
                print(row, flush=True)


if __name__ == "__main__":
    main()
