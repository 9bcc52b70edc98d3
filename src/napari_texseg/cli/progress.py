"""A progress bar with the remaining time, on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

_STEP_COUNT = 10_000
_TERMINAL_INTERVAL_SECONDS = 0.1
_LOG_INTERVAL_SECONDS = 5


@contextmanager
def show_progress_bar(quiet: bool) -> Iterator[Callable[[str, float], None]]:
    """Yield a callback that takes a stage name and a completed fraction. `quiet` hides the bar."""
    with tqdm(
        desc="Starting",
        total=_STEP_COUNT,
        bar_format="{percentage:3.0f}% |{bar:20}| {remaining} left  {desc}",
        mininterval=_TERMINAL_INTERVAL_SECONDS if sys.stderr.isatty() else _LOG_INTERVAL_SECONDS,
        miniters=0,
        smoothing=0.05,
        leave=False,
        disable=quiet,
    ) as bar:

        def update_bar(stage: str, fraction: float) -> None:
            step = min(int(fraction * _STEP_COUNT), _STEP_COUNT)
            bar.set_description_str(stage, refresh=False)
            bar.update(max(step - bar.n, 0))

        yield update_bar
