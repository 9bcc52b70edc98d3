"""The ``texseg`` command. It imports the library only after the arguments are parsed."""

import atexit
import gc
import logging
import os
import sys
from collections.abc import Sequence
from io import TextIOWrapper
from pathlib import Path

from ..core.errors import InputError
from .arguments import build_parser

_INTERRUPTED_EXIT_STATUS = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, by default that of the process, and return the exit status.

    Invalid input and operating system errors are reported in one line. Any other exception is a
    bug, and propagates with its traceback.
    """
    if isinstance(sys.stdout, TextIOWrapper):
        # A file name that the terminal cannot encode must not fail a finished run.
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = build_parser().parse_args(argv)
    if argv is None and arguments.command != "view":
        _reduce_process_overhead()
    # tifffile's messages about a corrupt file would duplicate our error, without the file name.
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)
    try:
        from .commands import COMMANDS

        return COMMANDS[arguments.command](arguments)
    except PermissionError as error:
        # The file is usually a hidden temporary file, so its directory is more informative.
        location = Path(error.filename).absolute().parent if error.filename else "the directory"
        print(f"texseg: {error.strerror} in {location}. Choose another directory.", file=sys.stderr)
        return 1
    except (InputError, OSError) as error:
        print(f"texseg: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("texseg: Interrupted. Repeat the command to resume.", file=sys.stderr)
        return _INTERRUPTED_EXIT_STATUS


def _reduce_process_overhead() -> None:
    """Disable background work that is a large part of the run time for a small image."""
    # The stages use their own thread pool, so BLAS threads would only busy-wait.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports allocate many objects but no garbage, and no collection is needed at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
