"""Background import of the method and loading of its compiled kernels, before the first run."""

import threading
from contextlib import suppress

import numpy as np

import napari_texseg as ts

from ...core.errors import InputError


def start_warm_up() -> None:
    """Segment a small random image on a daemon thread."""
    threading.Thread(target=_segment_noise, name="texseg-warm-up", daemon=True).start()


def _segment_noise() -> None:
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    # Thread pools raise RuntimeError at interpreter shutdown. A real error recurs in the first run.
    with suppress(InputError, RuntimeError):
        ts.segment(noise, 2)
