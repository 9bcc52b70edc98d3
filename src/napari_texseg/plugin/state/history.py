"""The undo history of a study, its autosave, and the list of recent studies."""

import json
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import platformdirs

import napari_texseg as ts

from ...core.errors import InputError
from ...workflows.batch.filenames import STUDY_SUFFIX

_AUTOSAVE_SECONDS = 1.0
MAX_RECENT_STUDIES = 20
_MAX_NAME_LENGTH = 80
_RECENT_FILENAME = "recent.json"
_IMAGE_INDEX_KEY = "image"


class History:
    """The versions of one study.

    Parameters
    ----------
    study
        The initial version.
    path
        The study's file, if it has one.
    source
        The directory or multi-image file from which the study was created.
    """

    def __init__(
        self, study: ts.Study, path: Path | None = None, source: Path | None = None
    ) -> None:
        self.current = study
        self.path = path
        self.source = source
        self.undo_stack: list[ts.Study] = []
        self.redo_stack: list[ts.Study] = []
        self.last_image_index: int = study.document.extras.get(_IMAGE_INDEX_KEY, 0)
        self._saved = study if path else None
        self._save_lock = threading.Lock()
        self._is_autosave_pending = False
        self.conflict_path: Path | None = None

    @property
    def is_saved(self) -> bool:
        """Whether the current version has been written to `path`."""
        return self.current is self._saved

    def push(self, study: ts.Study) -> None:
        """Make `study` the current version. A version without a model is not kept for undo."""
        if self.current.model is not None:
            self.undo_stack.append(self.current)
        self.redo_stack.clear()
        self.current = study

    def undo(self) -> None:
        """Restore the previous version, if there is one."""
        if self.undo_stack:
            self.redo_stack.append(self.current)
            self.current = self.undo_stack.pop()

    def redo(self) -> None:
        """Restore the last undone version, if there is one."""
        if self.redo_stack:
            self.undo_stack.append(self.current)
            self.current = self.redo_stack.pop()

    def save(self, path: Path | None = None) -> Path:
        """Write the current version to `path` and return that path. Any thread may call this.

        The default is the study's file, or else a new file in the data directory.
        """
        with self._save_lock:
            study = self.current
            path = path or self.path or self._create_default_path()
            extras = {**study.document.extras, _IMAGE_INDEX_KEY: self.last_image_index}
            document = replace(study.document, extras=extras)
            self.conflict_path = study.with_document(document).save(path)
            self._saved = study
            self.path = path
            _record_recent_study(path, self.source)
        return path

    def schedule_autosave(self, on_error: Callable[[Exception], object]) -> None:
        """Save after a short delay. `on_error` is called on the timer's thread if that fails.

        A first fit to a single layer is not saved, because Run reproduces it.
        """
        has_user_work = self.path or self.undo_stack or (self.source and self.current.model)
        if has_user_work and not self.is_saved and not self._is_autosave_pending:
            self._is_autosave_pending = True
            # Python joins timer threads at exit, so closing napari loses no changes.
            threading.Timer(_AUTOSAVE_SECONDS, lambda: self._run_autosave(on_error)).start()

    def _run_autosave(self, on_error: Callable[[Exception], object]) -> None:
        self._is_autosave_pending = False
        try:
            if not self.is_saved:
                path = self.save()
                if self.conflict_path:
                    from ...workflows.study.file import describe_conflict

                    on_error(InputError(describe_conflict(path, self.conflict_path)))
        except (InputError, OSError) as error:
            on_error(OSError(f"Autosave failed: {error} Use Save study."))

    def _create_default_path(self) -> Path:
        """Create the data directory, and return an unused timestamped path in it."""
        if self.source:
            name = self.source.name
        elif self.current.images:
            name = self.current.images[0].ref.stem
        else:
            name = "study"
        stem = f"{name[:_MAX_NAME_LENGTH]} {time.strftime('%Y-%m-%d %H.%M.%S')}"
        directory = get_data_directory()
        directory.mkdir(parents=True, exist_ok=True)
        while (directory / (stem + STUDY_SUFFIX)).exists():
            stem += "+"
        return directory / (stem + STUDY_SUFFIX)


def get_data_directory() -> Path:
    """Return the per-user directory for autosaved studies and the list of recent studies."""
    return platformdirs.user_data_path("napari-texseg", appauthor=False)


def read_recent_studies() -> dict[Path, Path | None]:
    """Return the paths of the recent studies, newest first, each mapped to its source or None."""
    try:
        entries = json.loads((get_data_directory() / _RECENT_FILENAME).read_bytes())
    except OSError, json.JSONDecodeError, UnicodeDecodeError:
        return {}
    recent: dict[Path, Path | None] = {}
    for entry in entries if isinstance(entries, list) else ():
        match entry:
            case [str(path), str() | None as source]:
                recent[Path(path)] = Path(source) if source else None
    return recent


def _record_recent_study(path: Path, source: Path | None) -> None:
    recent = read_recent_studies()
    if next(iter(recent), None) == path:
        return
    source = recent.pop(path, source)
    entries = [(path, source), *recent.items()]
    # An older study stays listed if it has a source, so that reopening the source offers it.
    entries[MAX_RECENT_STUDIES:] = [entry for entry in entries[MAX_RECENT_STUDIES:] if entry[1]]
    # The study itself is saved, so a failure to update the list is not reported.
    with suppress(OSError):
        directory = get_data_directory()
        directory.mkdir(parents=True, exist_ok=True)
        (directory / _RECENT_FILENAME).write_text(json.dumps(entries, default=str), "utf-8")
