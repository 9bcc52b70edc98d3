"""Read label files from an output directory, where another program may have edited them."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ...core.image.lazy import ResampledArray
from ...core.image.raster import Array, Raster, is_lazy
from ...file_io.annotations import read_annotation
from ...measurement.areas import measure_class_areas
from ..labelling.image_result import ImageResult
from ..labelling.jobs import ImageJob
from ..labelling.touch_ups import to_dask_array


def read_output_labels(path: Path, job: ImageJob) -> Array:
    """Return the labels in the output file `path`, at the pyramid level of `job`."""
    raster = job.raster
    # A TIFF has the full-resolution shape, and a Zarr store has that of the level.
    shape = raster.shape if path.is_dir() else job.image.raster.shape
    frame_shape = (raster.n_planes,) if raster.n_planes > 1 else ()
    placeholder = np.broadcast_to(np.uint8(0), (*frame_shape, *shape))
    layout = Raster(placeholder, "T" * len(frame_shape) + raster.spatial_axes)
    labels = read_annotation(path, layout, job.config.legend).labels
    stack = ResampledArray(layout.to_planes(labels), (raster.n_planes, *raster.shape))
    return raster.to_label_shape(to_dask_array(stack) if is_lazy(labels) else stack[...])


def recount_areas(result: ImageResult, path: Path, job: ImageJob) -> ImageResult:
    """Return `result` with the areas of the labels in the output file `path`."""
    table = measure_class_areas(job.raster, read_output_labels(path, job), job.config.legend)
    areas = {name: column.tolist() for name, column in table.items()}
    # The remaining columns have one value per frame.
    for name in result.areas.keys() - areas.keys():
        values_by_frame = dict(zip(result.areas["frame"], result.areas[name], strict=True))
        areas[name] = [values_by_frame[frame] for frame in areas["frame"]]
    return replace(result, areas=areas)
