"""Select the segmentation mode of an image, and detect a nearly tied mode.

The public API calls a segmentation mode a `reading`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ....core.errors import InputError
from ....core.image.probes import Probe, group_probes_by_plane, select_spaced_indices
from ....core.parallel import map_parallel
from ...settings import READINGS, Settings
from ..features.image_statistics import ImageStatistics, compute_image_statistics
from ..features.normalisation import Normalisation
from .weights import DIRECTIONS, PHASES, compute_weighted_sum

_MIN_TEXTURE_SCALE = 8
"""An explicit scale below this is too fine for texture features, and selects phases."""
_TIE_MARGIN = 0.1
"""A statistic within about this fraction of its threshold gives a near tie."""
_LOG_ODDS_PER_MARGIN = 2.5
_PHASE_LIMITS = {
    "fine_variance_ratio": 0.7,
    "relative_texture": 0.09,
    "gaussianity": 8.5,
    "regional_variance_ratio": 0.65,
}
"""Upper limits for phases. Each is slightly below the value for one type of synthetic image.

In order: a weave, a wall whose regions differ only in detail, gravel, and broad regions.
"""
_SINGLE_TEXTURE_LIMIT = 0.003
"""The `texture` statistic of an image that contains one synthetic texture."""
_MAX_PLANES = 5
_MAX_PROBES = 36


class Ties(NamedTuple):
    """The alternatives that were nearly selected by a fit.

    Attributes
    ----------
    reading : str or None
        A segmentation mode that is nearly tied with the selected mode, if there is one.
    n_classes : int or None
        A class count that is nearly tied with the suggested count, if there is one.
    """

    reading: str | None
    n_classes: int | None


@dataclass(frozen=True)
class ModeSelection:
    """The name of a model's segmentation mode, and of a nearly tied mode."""

    reading: str
    tied_reading: str | None = None

    def __post_init__(self) -> None:
        allowed = [*READINGS, "paper"]
        if self.reading not in allowed:
            raise InputError(f"reading must be one of {allowed}, but is {self.reading!r}")
        if self.tied_reading not in (*READINGS, None):
            raise InputError(
                f"tied_reading must be None or one of {list(READINGS)}, "
                f"but is {self.tied_reading!r}"
            )


def select_mode(
    probes: Sequence[Probe], normalisation: Normalisation, scale: float, settings: Settings
) -> ModeSelection:
    """Return the mode that `settings` requires, or else the best allowed mode for `probes`."""
    allowed = settings.allowed_modes
    if settings.reading:
        return ModeSelection(settings.reading)
    if not allowed:
        return ModeSelection("paper")
    if "phases" in allowed and settings.scale is not None and settings.scale < _MIN_TEXTURE_SCALE:
        return ModeSelection("phases")

    statistics = compute_median_statistics(probes, normalisation, scale)
    phase_margin, direction_margin = compute_mode_margins(statistics)
    ranking = ("directions", "textures") if direction_margin > 0 else ("textures", "directions")
    best, *alternatives = (name for name in ranking if name in allowed)
    if "phases" in allowed and settings.scale is None:
        if phase_margin > 0:
            return ModeSelection("phases", best if phase_margin < _TIE_MARGIN else None)
        if phase_margin > -_TIE_MARGIN:
            return ModeSelection(best, "phases")
    if alternatives and abs(direction_margin) < _TIE_MARGIN:
        return ModeSelection(best, alternatives[0])
    return ModeSelection(best)


def list_alternative_modes(
    selection: ModeSelection, settings: Settings, scale: float, width: float
) -> list[str]:
    """Return the modes other than `selection` that `settings` allows, with a tied mode first.

    "regions" is excluded if the image `width` is too small for its multiple of `scale`.
    """
    excluded = {selection.reading}
    # "regions" differs from "textures" only in scale, so an explicit scale makes it redundant.
    if settings.scale is not None or 2 * READINGS["regions"].scale_factor * scale > width:
        excluded.add("regions")
    names = [name for name in settings.allowed_modes if name not in excluded]
    return sorted(names, key=lambda name: name != selection.tied_reading)


def resolve_mode_settings(reading: str, settings: Settings, measured_scale: float) -> Settings:
    """Return `settings` with an unset scale and rotation invariance taken from the mode `reading`.

    The mode's scale is a multiple of `measured_scale`.
    """
    if reading not in READINGS:
        return settings
    mode = READINGS[reading]
    scale = settings.scale
    if scale is None:
        scale = mode.scale_factor * measured_scale
    rotation_invariant = settings.rotation_invariant
    if rotation_invariant is None:
        rotation_invariant = mode.rotation_invariant
    return replace(settings, scale=scale, rotation_invariant=rotation_invariant)


def compute_median_statistics(
    probes: Sequence[Probe], normalisation: Normalisation, scale: float
) -> ImageStatistics:
    """Return the median statistics over the planes of `probes`, at the texture scale `scale`.

    Each plane is measured separately, so that differences in exposure have no effect.
    """
    planes = group_probes_by_plane(probes, _MAX_PLANES)
    probes_per_plane = max(9, _MAX_PROBES // len(planes))
    subsets = [
        [plane[index] for index in select_spaced_indices(len(plane), probes_per_plane)]
        for plane in planes
    ]
    plane_statistics = map_parallel(
        lambda subset: compute_image_statistics(subset, normalisation, scale), subsets
    )
    return ImageStatistics(*np.median(plane_statistics, axis=0).tolist())


def compute_mode_margins(statistics: ImageStatistics) -> tuple[Any, Any]:
    """Return the margins for "phases" and "directions", which are positive if the mode is better.

    They are approximately log-ratios. If the fields of `statistics` are arrays, so are the margins.
    Orientation is ignored where it varies locally and would mask a weak difference in texture.
    It does no harm where that difference is absent or strong.
    """
    phase_log_odds = compute_weighted_sum(compute_phase_terms(statistics), PHASES)
    phase_margin = np.minimum(
        phase_log_odds / _LOG_ODDS_PER_MARGIN, compute_phase_limit_margin(statistics)
    )
    direction_margins = [
        _compute_log_ratio(getattr(statistics, name), limit) for name, limit in DIRECTIONS.items()
    ]
    direction_margins.append(-_compute_log_ratio(statistics.texture, _SINGLE_TEXTURE_LIMIT))
    return phase_margin, np.max(direction_margins, axis=0)


def compute_phase_terms(statistics: ImageStatistics) -> dict[str, Any]:
    """Return the regressors of the logistic regression for phases, computed from `statistics`."""
    return {
        "constant": np.ones_like(statistics.texture),
        "texture": np.log(statistics.texture + 0.002),
        "regional_variance_ratio": statistics.regional_variance_ratio,
        "gaussianity": np.log(statistics.gaussianity),
    }


def compute_phase_limit_margin(statistics: ImageStatistics) -> Any:
    """Return a margin that is negative if any of `statistics` exceeds its limit for phases."""
    values = statistics._asdict()
    values["relative_texture"] = statistics.texture / (statistics.regional_variance_ratio + 0.1)
    log_ratios = [_compute_log_ratio(values[name], limit) for name, limit in _PHASE_LIMITS.items()]
    return -np.max(log_ratios, axis=0)


def _compute_log_ratio(value: Any, limit: float) -> Any:
    """Return ``log(value / limit)``, which stays finite if `value` is not positive."""
    return np.log((np.maximum(value, 0) + 1e-9) / limit)


def describe_mode(reading: str, scale: float, ties: Ties) -> str:
    """Return a summary for users of the mode `reading`, the texture `scale` and any `ties`."""
    mode = "Manduchi's original method"
    if reading in READINGS:
        mode = f"{READINGS[reading].title.lower()} ({READINGS[reading].description})"
    summary = f"Segmentation mode: {mode}. Texture scale: {scale:.3g} pixels."
    alternatives = []
    if ties.reading:
        alternatives.append(f"the {READINGS[ties.reading].title.lower()} mode")
    if ties.n_classes:
        alternatives.append("1 class" if ties.n_classes == 1 else f"{ties.n_classes} classes")
    if alternatives:
        summary += f" Nearly as good: {', or '.join(alternatives)}."
    return summary
