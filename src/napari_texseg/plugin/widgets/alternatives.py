"""Selectable thumbnails of the results of the other segmentation modes."""

from functools import partial

import numpy as np
from numpy.typing import NDArray
from qtpy.QtCore import QMargins

import napari_texseg as ts

from ..state.history import History
from ..state.inspection import render_model_thumbnails
from ..state.tiled_image import TiledImage
from ..viewer.controller import Controller
from . import parts
from .view import DockView, make_weak_callback

_THUMBNAIL_SIDE = 66
_CAPTION_HEIGHT = 46
_TASK_KEY = "alternatives"

type _RenderedModels = tuple[ts.io.ImageRef, list[ts.TextureModel], list[NDArray[np.uint8]]]
"""An image, the models, and a thumbnail of each model's labels on that image."""


class Alternatives(DockView):
    """The alternative models, which are fitted in the background while their tab is current."""

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self.list = parts.ThumbnailList(_THUMBNAIL_SIDE, self._adopt_model, grid=True)
        self.list.setFixedHeight(_THUMBNAIL_SIDE + _CAPTION_HEIGHT)
        self.list.setGridSize(self.list.iconSize().grownBy(QMargins(7, 0, 7, _CAPTION_HEIGHT - 8)))
        self.description_label = parts.create_label()
        self.add_widgets(self.description_label, self.list)
        self.models: list[ts.TextureModel] = []
        self._history: History | None = None
        self._is_complete = False
        self._thumbnail_ref: object = None
        self.connect_signals(self._on_fitted, controller.fitted)
        self.connect_signals(self._refresh, self.activated, self.session.image_opened)
        self.connect_signals(self._cancel_task, self.deactivated)
        self._refresh()

    def _on_fitted(self) -> None:
        self._cancel_task()
        study = self.session.study
        fitted_model = None if study is None else study.document.base or study.model
        self._history = self.session.history
        self.models = [fitted_model] if fitted_model else []
        self._is_complete = False
        self._thumbnail_ref = None
        self.list.show_entries([])
        self._refresh()

    def _cancel_task(self) -> None:
        self.session.background_worker.cancel(_TASK_KEY)

    def _refresh(self) -> None:
        tiled_image = self.session.tiled_image
        study = self.session.study
        model = self.session.model
        self.visible = tiled_image is not None
        if tiled_image is None or study is None or model is None:
            return
        self.description_label.value = model.hint_summary or model.describe()
        predictors = [alternative.predictor for alternative in self.models]
        is_listed = self._history is self.session.history and model.predictor in predictors
        self.list.setVisible(is_listed and bool(self.list.entries))
        self.list.setCurrentRow(predictors.index(model.predictor) if is_listed else -1)
        if is_listed and self.visible and self._thumbnail_ref != tiled_image.ref:
            self._request_thumbnails(tiled_image, study)

    def _request_thumbnails(self, tiled_image: TiledImage, study: ts.Study) -> None:
        """Fit the alternatives for `study` if necessary, and render them on `tiled_image`."""
        known_models = self.models
        is_complete = self._is_complete
        tile = tiled_image.tiles[tiled_image.find_central_tile(self.session.renderer.viewport)]

        def fit_and_render(progress: ts.Progress) -> _RenderedModels:
            # Imported on use, so that the dock opens without loading numba.
            from ...workflows.study.training import fit_alternatives

            models = known_models
            if not is_complete:
                first = known_models[0]
                models = fit_alternatives(
                    study.document, first.settings, first=first, progress=progress
                )
            thumbnails = render_model_thumbnails(models, tiled_image, tile, progress)
            return tiled_image.ref, models, thumbnails

        on_result = make_weak_callback(self._show_thumbnails)
        self.session.background_worker.start(fit_and_render, on_result, key=_TASK_KEY)

    def _show_thumbnails(self, result: _RenderedModels) -> None:
        self._thumbnail_ref, self.models, thumbnails = result
        self._is_complete = True
        entries = []
        if len(self.models) > 1:
            for model, thumbnail in zip(self.models, thumbnails, strict=True):
                caption = f"{ts.READINGS[model.reading].title} ({model.suggested_classes})"
                entries.append(parts.ThumbnailEntry(caption, thumbnail, model.describe()))
        self.list.show_entries(entries)
        self._refresh()

    def _adopt_model(self, row: int) -> None:
        model = self.models[row]
        if self.session.model and self.session.model.predictor is not model.predictor:
            self.run_action(partial(self.controller.adopt_model, model))
