"""Opening of a directory, a multi-image file, a saved study or a model in the dock."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import napari_texseg as ts

from ...core.errors import InputError
from ...file_io.refs import ImageRef
from ...segmentation.model_file import MODEL_SUFFIX
from ...workflows.batch.filenames import STUDY_SUFFIX
from ..state.history import History, read_recent_studies
from .controller import Controller

_MAX_LISTED_FILES = 5


class _LoadedStudy(NamedTuple):
    """A study read from disk, the errors of its images, and the image to show first."""

    history: History
    error_messages: list[str]
    ref: ImageRef | None


def open_path(controller: Controller, path: Path) -> None:
    """Open `path` in `controller` as a model, a study or a set of images, by its suffix."""
    path = path.resolve()
    if path.suffix == MODEL_SUFFIX:
        controller.load_model(path)
    elif path.suffix == STUDY_SUFFIX:
        _open_study(controller, path)
    else:
        _open_images(controller, path)


def _open_study(controller: Controller, path: Path, source: Path | None = None) -> None:
    """Open the study file `path`, adding any new images of the directory `source`."""
    session = controller.session

    def load_study(progress: ts.Progress) -> _LoadedStudy:
        if session.history and session.history.path == path and not session.history.is_saved:
            session.history.save()
        history = History(ts.Study.open(path), path, source or read_recent_studies().get(path))
        if source is not None:
            history.current = _add_images(history.current, source)
        problems = history.current.problems()
        images = history.current.images
        candidates = [*images[history.last_image_index :], *images]
        ref = next((image.ref for image in candidates if image.ref not in problems), None)
        return _LoadedStudy(history, list(problems.values()), ref)

    def show_study(loaded: _LoadedStudy) -> None:
        def report_outcome() -> None:
            controller.restored.emit()
            if loaded.error_messages:
                session.failed.emit(InputError("\n".join(loaded.error_messages)))
            else:
                session.message_posted.emit(f"Opened {path.name}. Changes are saved automatically.")

        controller.navigator.run_step(
            loaded.history, lambda study, _: (study, loaded.ref), report_outcome
        )

    session.task_worker.start(load_study, show_study, "Opening the study")


def _open_images(controller: Controller, source: Path) -> None:
    """Open the images of `source`, offering its earlier study or the present model."""
    session = controller.session
    history = session.history
    previous = session.study or ts.Study()
    paths = [image.ref.path for image in previous.images]
    is_already_open = bool(paths) and all(path.is_relative_to(source) for path in paths)
    model = previous.model
    if history is None or not is_already_open:
        saved_path = _find_recent_study(source)
        if saved_path and controller.confirm(f"Resume your earlier study of {source.name}?"):
            _open_study(controller, saved_path, source)
            return
        history = History(ts.Study())
        if model and not controller.confirm(f"Label {source.name} with the present model?"):
            model = None
    history.source = source

    def add_source(study: ts.Study, progress: ts.Progress) -> tuple[ts.Study, ImageRef]:
        study = _add_images(study, source)
        if model and not study.model:
            # If the model cannot label these images, they open without one, and Run fits a new one.
            with suppress(InputError):
                adopted = study.adopt(model, previous.n_classes)
                tiling = adopted.evaluator.get_tiling(0)
                tiling.analyse(tiling.tiles[0])
                study = adopted
        return study, _find_first_readable(study)

    def report_outcome() -> None:
        session.message_posted.emit(_describe_contents(history.current, source))

    controller.navigator.run_step(history, add_source, report_outcome)


def _add_images(study: ts.Study, source: Path) -> ts.Study:
    from ...workflows.study import editing

    return study.with_document(editing.add_images(study.document, source))


def _find_recent_study(source: Path) -> Path | None:
    """Return the newest existing study file that was created from `source`, or None."""
    for study_path, study_source in read_recent_studies().items():
        if study_source == source and study_path.exists():
            return study_path
    return None


def _describe_contents(study: ts.Study, source: Path) -> str:
    sentences = [f"{source.name} contains {len(study.images)} images."]
    if skipped := study.document.skipped:
        names = ", ".join(path.name for path in skipped[:_MAX_LISTED_FILES])
        sentences.append(f"Skipped {len(skipped)} other files: {names}.")
    if study.model is None:
        sentences.append("Press Run.")
    return " ".join(sentences)


def _find_first_readable(study: ts.Study) -> ImageRef:
    """Return the first image of `study` with readable metadata, or else its first image."""
    for image in study.images:
        with suppress(InputError):
            ts.io.read_calibration(image.ref)
            return image.ref
    return study[0].ref
