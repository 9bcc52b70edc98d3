"""Tables, label files and scripts computed from the current result. Call these on a worker."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

import napari_texseg as ts

from . import maps
from .render_buffer import RenderBuffer, RenderSpec, render_image
from .tiled_image import TiledImage


class ResultSnapshot:
    """The result for `tiled_image` in one version of `study`, which later edits do not change.

    `buffer` holds the class labels on screen. They are reused if they are final.
    """

    def __init__(
        self, tiled_image: TiledImage, study: ts.Study, buffer: RenderBuffer | None
    ) -> None:
        self.tiled_image = tiled_image
        self.study = study
        self._buffer = buffer if buffer is not None and buffer.is_final else None

    def compute_labels(self, progress: ts.Progress) -> ts.Array:
        """Return the final class labels, rendering them if necessary."""
        if self._buffer is not None:
            return self._buffer.pyramid.levels[0]
        spec = maps.make_class_label_spec(self.tiled_image, self.study)
        return self._render_array(spec, progress)

    def measure_labels(self, regions: bool, progress: ts.Progress) -> ts.Table:
        """Return the table of classes, or of connected regions if `regions` is true."""
        image = self.tiled_image
        labels = self.compute_labels(progress)
        confidence = None
        # A slide's confidence would take as long as its labels, and much more memory.
        if not image.is_large:
            spec = maps.make_map_spec(maps.MapSelection(maps.MapKind.UNCERTAIN), image, self.study)
            confidence = 1 - np.asarray(self._render_array(spec, progress))
        progress("Measuring", 0.95)
        classes = self.study.classes
        return ts.measure(image.raster, labels, classes, confidence=confidence, regions=regions)

    def export_labels(
        self, path: Path, calibration: ts.io.Calibration | None, progress: ts.Progress
    ) -> None:
        """Write the labels to `path` as OME-TIFF, OME-Zarr or GeoJSON, chosen by its suffix.

        `calibration` is the metadata of the image's source file, if it has one.
        """
        ts.io.export_labels(
            path,
            self.compute_labels(progress),
            self.tiled_image.raster,
            self.study.classes,
            source=calibration,
            finest=self.tiled_image.levels[0],
            progress=progress,
        )

    def generate_script(self, path: Path, layer_names: Sequence[str]) -> str:
        """Return Python code that computes these ``labels`` from the study file `path`.

        The pixels of an in-memory image are taken from the viewer's layers `layer_names`.
        """
        index = self.study.document.get_image_index(self.tiled_image.ref)
        levels = self.study[index].held
        imports = ["import napari_texseg as ts"]
        statements = [f"study = ts.Study.open({str(path)!r})"]
        if levels:
            if len(layer_names) > 1:
                imports.insert(0, "import numpy as np")
            finest = levels[0]
            statements += [
                "# The image is not stored in a file, so run this in napari's console.",
                f"levels = {_format_levels_expression(layer_names, len(levels) > 1)}",
                f"held = ts.io.pyramid(levels, {finest.axes!r}, {finest.spacing}, {finest.unit!r})",
                f"study = study.with_image({index}, held=held)",
            ]
        statements += [
            "# To fit again, keeping all class names and annotations:",
            "# study = study.fit(study.model.settings, study.n_classes)",
            f"model, labels = study.model, study.labels({index})",
        ]
        return "\n".join([*imports, "", *statements, ""])

    def _render_array(self, spec: RenderSpec, progress: ts.Progress) -> ts.Array:
        (buffer,) = render_image({spec.title: spec}, self.tiled_image, progress)
        return buffer.pyramid.levels[0]


def _format_levels_expression(layer_names: Sequence[str], is_multiscale: bool) -> str:
    """Return an expression for the list of pyramid levels of the channel layers `layer_names`."""
    pyramids = [f"viewer.layers[{name!r}].data" for name in layer_names]
    if not is_multiscale:
        pyramids = [f"[{data}]" for data in pyramids]
    if len(pyramids) == 1:
        return pyramids[0]
    return f"[np.stack(level) for level in zip({', '.join(pyramids)})]"
