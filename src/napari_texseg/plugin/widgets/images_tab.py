"""The Images tab: study files, and the study's images with their area fractions."""

from functools import partial
from pathlib import Path

from magicgui.widgets import CheckBox

import napari_texseg as ts

from ...core.errors import InputError
from ...file_io.pyramid_buffer import is_large_shape
from ...segmentation.model_file import MODEL_SUFFIX
from ...workflows.batch.filenames import STUDY_SUFFIX
from ..state.cache_keys import get_label_key
from ..state.history import MAX_RECENT_STUDIES, read_recent_studies
from ..state.tiled_image import contains_image
from ..viewer.controller import Controller
from ..viewer.opening import open_path
from . import dialogs, parts
from .view import DockView, make_weak_callback

_THUMBNAIL_SIDE = 56
_MAX_LISTED_CLASSES = 4


class StudyFiles(DockView):
    """Controls that open and save studies."""

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self.open_directory_button = self.create_button(
            "Open folder…", "Start a study of the images in a directory.", self._open_directory
        )
        self.open = self.create_button(
            "Open…", "Open a study, a model, or a file of several images.", self._open_file
        )
        self.save = self.create_button(
            "Save study…", "Choose where your work is saved.", self._save_study
        )
        self.recent = parts.DropDown("Resume an earlier study.", self._open_recent_study)
        self._recent_paths: list[Path] = []
        self.add_widgets(
            parts.create_row(self.open_directory_button, self.open, self.save), self.recent
        )
        self.connect_signals(self._update_buttons, self.session.task_worker.changed)
        self.connect_signals(self._update_recent_studies, self.activated)
        self._update_recent_studies()
        self._update_buttons()

    def _open_directory(self) -> None:
        if directory := dialogs.ask_directory("Choose a directory of images"):
            open_path(self.controller, directory)

    def _open_file(self) -> None:
        name_filter = f"Studies and models (*{STUDY_SUFFIX} *{MODEL_SUFFIX});;Images (*)"
        if path := dialogs.ask_open_path("Open", name_filter):
            open_path(self.controller, path)

    def _open_recent_study(self, index: int) -> None:
        if index > 0:
            open_path(self.controller, self._recent_paths[index - 1])
        self._update_recent_studies()

    def _save_study(self) -> None:
        history = self.session.history
        assert history is not None
        if history.source:
            stem = history.source / history.source.name
        else:
            stem = self.controller.suggest_output_path("study")
        if path := dialogs.ask_save_path("Save", stem, {STUDY_SUFFIX: "Study"}):
            note = "Later changes are saved there automatically."
            self.session.start_save(path, lambda _: history.save(path.resolve()), note)

    def _update_recent_studies(self) -> None:
        self._recent_paths = [path for path in read_recent_studies() if path.exists()]
        del self._recent_paths[MAX_RECENT_STUDIES:]
        self.recent.set_items(["Recent studies…", *(path.stem for path in self._recent_paths)], 0)
        self.recent.visible = bool(self._recent_paths)

    def _update_buttons(self) -> None:
        self.enabled = not self.session.task_worker.is_busy()
        self.save.enabled = self.session.history is not None


class ReviewList(DockView):
    """The study's images. While visible, it labels them one by one in the background."""

    stretch = 1

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self.list = parts.ThumbnailList(_THUMBNAIL_SIDE, self._open_image)
        parts.set_expanding_height(self.list, 2 * _THUMBNAIL_SIDE)
        self.sort_by_error = CheckBox(value=True, text="Highest error first")
        self.drop = self.create_button(
            "Remove", "Remove the selected image from the study.", self._remove_image
        )
        self.accept = self.create_button(
            "Accept changes",
            "Keep the annotations and edits of images whose files have changed.",
            self._accept_file_changes,
        )
        self.add_widgets(self.list, parts.create_row(self.sort_by_error, self.accept, self.drop))
        self._reviews: dict[ts.io.ImageRef, tuple[object, ts.ImageReview | str]] = {}
        self._order: list[ts.io.ImageRef] = []
        self._problems: dict[ts.io.ImageRef, str] = {}
        self.connect_signals(self._refresh, self.activated, self.session.changed)
        self.connect_signals(self._check_files, self.activated, self.session.image_opened)
        self.connect_signals(self._cancel_review, self.deactivated)
        self.sort_by_error.changed.connect(self._refresh, max_args=0)
        self._refresh()

    def _open_image(self, row: int) -> None:
        study = self.session.study
        if study is not None:
            index = study.document.get_image_index(self._order[row])
            self.run_action(partial(self.controller.show_image, index))

    def _remove_image(self) -> None:
        # Imported on use, so that the dock opens without loading numba.
        from ...workflows.study.editing import remove_image

        study = self.session.study
        row = self.list.currentRow()
        if study is None or row < 0:
            return
        index = study.document.get_image_index(self._order[row])
        self.session.set_study(study.with_document(remove_image(study.document, index)))
        if self.session.ref is None:
            self.controller.navigator.show_image(index)

    def _accept_file_changes(self) -> None:
        study = self.session.study
        if study is None:
            return
        for ref in self._problems:
            if contains_image(study, ref):
                study = study.accept(ref)
        self.session.set_study(study)
        self.controller.navigator.reload_image()
        self._check_files()

    def _cancel_review(self) -> None:
        self.session.background_worker.cancel("review")

    def _check_files(self) -> None:
        study = self.session.study
        if study is not None and self.native.parent().isVisible():
            on_result = make_weak_callback(self._set_problems)
            self.session.background_worker.start(
                lambda _: study.problems(), on_result, key="problems"
            )

    def _set_problems(self, problems: dict[ts.io.ImageRef, str]) -> None:
        if problems != self._problems:
            self._problems = problems
            self._refresh()

    def _refresh(self) -> None:
        study = self.session.study
        self.visible = study is not None and bool(study.images)
        if study is None or not self.visible:
            return
        refs = [image.ref for image in study.images]
        current_reviews = self._get_current_reviews(study)
        pending = [ref for ref in refs if ref not in current_reviews] if study.model else []
        if pending and study.document.is_learned:
            self._request_review(study, pending[0])
        reviews = [review for review in current_reviews.values() if not isinstance(review, str)]
        if self.sort_by_error.value and reviews and not pending:
            # Imported on use, so that the dock opens without loading numba.
            from ...workflows.study.review import rank_reviews

            ranked_reviews = {review.ref: review for review in rank_reviews(reviews)}
            failed_refs = [ref for ref in refs if ref not in ranked_reviews]
            self._order = [*failed_refs, *ranked_reviews]
            current_reviews |= ranked_reviews
        elif not self.sort_by_error.value or set(refs) != set(self._order):
            self._order = refs
        entries = [self._create_entry(study, ref, current_reviews.get(ref)) for ref in self._order]
        current_ref = self.session.ref
        self.list.show_entries(entries, self._order.index(current_ref) if current_ref else -1)
        self.accept.visible = any(ref.exists() for ref in self._problems)
        self.drop.enabled = len(refs) > 1

    def _get_current_reviews(self, study: ts.Study) -> dict[ts.io.ImageRef, ts.ImageReview | str]:
        """Return the stored reviews, or error messages, that are still valid for `study`."""
        reviews = {}
        for image in study.images:
            if image.ref in self._reviews:
                key, review = self._reviews[image.ref]
                if key == _get_review_key(study, image.ref):
                    reviews[image.ref] = review
        return reviews

    def _request_review(self, study: ts.Study, ref: ts.io.ImageRef) -> None:
        key = _get_review_key(study, ref)
        task = partial(_compute_review, study, ref)
        on_result = partial(make_weak_callback(self._store_review), ref, key)
        self.session.background_worker.start(task, on_result, key="review")

    def _store_review(self, ref: ts.io.ImageRef, key: object, review: ts.ImageReview | str) -> None:
        self._reviews[ref] = (key, review)
        self._refresh()

    def _create_entry(
        self, study: ts.Study, ref: ts.io.ImageRef, review: ts.ImageReview | str | None
    ) -> parts.ThumbnailEntry:
        """Create the list entry of `ref`. Without `review` it shows only the last thumbnail."""
        _, last_review = self._reviews.get(ref, (None, ""))
        thumbnail = None if isinstance(last_review, str) else last_review.thumbnail
        review = self._problems.get(ref, review)
        image = study[ref]
        title = f"{ref.name} ✎" if image.strokes or image.edits else ref.name
        if review is None or isinstance(review, str):
            message = review or ""
            return parts.ThumbnailEntry(f"{title}\n{message}".strip(), thumbnail, message)
        names = dict(zip(study.classes.ids, study.classes.names, strict=True))
        fractions = [
            f"{names[class_id]} {fraction:.0%}"
            for class_id, fraction in review.shares.items()
            if fraction >= 0.005
        ]
        summary = ", ".join(fractions[:_MAX_LISTED_CLASSES])
        if len(fractions) > _MAX_LISTED_CLASSES:
            summary += ", …"
        text = f"{title}\n{summary}\n{review.doubt:.0%} estimated error. {review.reason}"
        return parts.ThumbnailEntry(text, thumbnail, f"{', '.join(fractions)}. {review.reason}")


def _get_review_key(study: ts.Study, ref: ts.io.ImageRef) -> object:
    """Return a key that changes whenever the review of `ref` in `study` may change."""
    styles = (study.classes.colours, study.classes.background) if study.model else None
    return get_label_key(study, ref), styles


def _compute_review(
    study: ts.Study, ref: ts.io.ImageRef, progress: ts.Progress
) -> ts.ImageReview | str:
    """Return the review of `ref` in `study`, or a message that explains why there is none."""
    try:
        if is_large_shape(study.raster(ref).label_shape):
            return "Too large to label for this list."
        return study.evaluator.review_image(ref, progress)
    except (OSError, InputError) as error:
        return str(error)
