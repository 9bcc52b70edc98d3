"""Select the pyramid level at which a model labels an image."""

import math
from collections.abc import Sequence

from ...core.errors import InputError
from ...core.image.raster import Raster
from ...file_io.pyramids import compute_downsampling_factors, validate_pyramid_level
from ...segmentation.model import TextureModel, get_max_downsampling


def select_pyramid_level(
    model: TextureModel, levels: Sequence[Raster], requested_level: int | None = None
) -> int:
    """Return `requested_level`, or else the coarsest of `levels` that resolves the model's scale.

    Examples
    --------
    >>> from napari_texseg.file_io.pyramids import pyramid
    >>> image, _ = ts.synthetic.halves()
    >>> select_pyramid_level(ts.fit(image), pyramid([image, image[::64, ::64]]))
    0
    """
    if requested_level is not None:
        return validate_pyramid_level(levels, requested_level)
    max_downsampling = get_max_downsampling(model, levels[0])
    usable_levels = (
        index
        for index in range(1, len(levels))
        if _is_usable_level(model, levels[0], levels[index], max_downsampling)
    )
    return max(usable_levels, default=0)


def _is_usable_level(
    model: TextureModel, finest: Raster, level: Raster, max_downsampling: int
) -> bool:
    """Return whether `model` computes the same features from `level` as from `finest`."""
    factors = compute_downsampling_factors(finest, level)
    extractor = model.predictor.clusters.extractor
    try:
        fine_pitch = extractor.create_grid(finest).pitch
        coarse_pitch = extractor.create_grid(level).pitch
    except InputError:
        return False
    if max(factors[-2:]) > 1.01 * max_downsampling:
        return False
    # An uncalibrated model would treat the level's pixels as full-resolution pixels.
    return all(
        math.isclose(fine * factor, coarse, rel_tol=0.01)
        for fine, factor, coarse in zip(fine_pitch, factors, coarse_pitch, strict=True)
    )
