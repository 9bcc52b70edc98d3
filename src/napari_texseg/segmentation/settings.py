"""The options of the method, with their ranges and help texts. Flags and forms derive from them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple

from ..core.errors import InputError

MIN_SCALE = 2.0
MAX_CLUSTERS = 128
MAX_HINTED_CLASSES = 64


class SegmentationMode(NamedTuple):
    """A preset of the default method. Its scale is `scale_factor` times the estimated scale."""

    title: str
    description: str
    scale_factor: float
    rotation_invariant: bool


READINGS = {
    "phases": SegmentationMode("Fine phases", "by brightness, colour and grain", 3 / 8, True),
    "textures": SegmentationMode("Textures", "orientation is ignored", 1, True),
    "directions": SegmentationMode("Directions", "textures whose orientation counts", 1, False),
    "regions": SegmentationMode("Broad regions", "small parts are excluded", 2, True),
}
"""The segmentation modes of the default method, by name."""


def _create_metadata(
    label: str, text: str, *, advanced: bool = True, **limits: float
) -> dict[str, Any]:
    return {"label": label, "help": text, "advanced": advanced, **limits}


@dataclass(frozen=True)
class Settings:
    """The options of a fit. The defaults suit any image.

    Parameters
    ----------
    method
        ``"default"``, or ``"paper"`` for Manduchi's original method. See `Settings.paper`.
    scale
        The width of the narrowest region of interest, in pixels of the finest axis.
        Default: estimated from the image.
    rotation_invariant
        Whether one texture at several orientations is one class. Default: selected by the fit.
    ignore_brightness
        Whether one texture is one class regardless of its brightness and contrast.
    channels
        The zero-based indices of the channels to use. Default: all.
    n_clusters
        The number of Gaussians in the mixture, which limits the number of classes.
    sigma
        The smoothing of the cluster maps before grouping, in pixels. Default: from the scale.
    match_exposure
        Whether to normalise the intensities of each plane before labelling it. This also removes
        real differences in brightness between images, such as a treatment effect.
    seed
        The random seed of Manduchi's original method. The default method is deterministic.
    reading
        The segmentation mode, a key of `READINGS`. Default: selected by the fit.

    Examples
    --------
    >>> ts.Settings(scale=8).scale, ts.Settings.paper().n_clusters
    (8.0, 8)
    """

    method: Literal["default", "paper"] = field(
        default="default",
        metadata=_create_metadata(
            "Method",
            "The default method uses colour, follows edges and estimates the texture scale. "
            "'paper' is Manduchi's original method: Gabor magnitudes only, grouped by ΔD.",
            advanced=False,
        ),
    )
    scale: float | None = field(
        default=None,
        metadata=_create_metadata(
            "Texture scale",
            "The width of the narrowest region of interest, in pixels of the finest axis. "
            "Default: estimated from the image.",
            advanced=False,
            min=MIN_SCALE,
            max=8192.0,
        ),
    )
    rotation_invariant: bool | None = field(
        default=None,
        metadata=_create_metadata(
            "Ignore orientation",
            "One texture at several orientations is one class. Default: selected by the fit.",
            advanced=False,
        ),
    )
    ignore_brightness: bool = field(
        default=False,
        metadata=_create_metadata(
            "Ignore brightness",
            "One texture is one class regardless of brightness and contrast. Hue is still used.",
        ),
    )
    channels: tuple[int, ...] | None = field(
        default=None,
        metadata=_create_metadata(
            "Channels", "The zero-based indices of the channels to use. Default: all."
        ),
    )
    n_clusters: int = field(
        default=48,
        metadata=_create_metadata(
            "Clusters",
            "The number of Gaussians in the mixture. There cannot be more classes than clusters.",
            min=2,
            max=MAX_CLUSTERS,
        ),
    )
    sigma: float | None = field(
        default=None,
        metadata=_create_metadata(
            "Smoothing σ",
            "The smoothing of the cluster maps, in pixels, before they are grouped by ΔD. "
            "Default: proportional to the texture scale.",
            min=0.5,
            max=8192.0,
        ),
    )
    match_exposure: bool = field(
        default=False,
        metadata=_create_metadata(
            "Intensity normalisation",
            "Correct differences in gain, offset, colour cast and illumination before labelling. "
            "This also removes real differences in brightness, such as a treatment effect.",
        ),
    )
    seed: int = field(
        default=0,
        metadata=_create_metadata(
            "Seed",
            "Seeds the pixel sample and the EM initialisation in Manduchi's original method. "
            "The default method is deterministic.",
            min=0,
            max=2**31 - 1,
        ),
    )
    reading: Literal["phases", "textures", "directions", "regions"] | None = field(
        default=None,
        metadata=_create_metadata(
            "Segmentation mode",
            "What to separate: fine phases, textures at any orientation, textures by "
            "orientation, or broad regions. Default: selected by the fit.",
        ),
    )

    @classmethod
    def paper(cls, **changes: Any) -> Settings:
        """Return the settings of Manduchi's original method.

        Parameters
        ----------
        **changes
            Fields to override.

        Returns
        -------
        Settings
            8 Gaussians on Gabor magnitudes, grouped by ΔD with σ = 20.
        """
        defaults = cls(method="paper", n_clusters=8, sigma=20.0)
        return replace(defaults, **changes)

    @property
    def allowed_modes(self) -> tuple[str, ...]:
        """The segmentation modes that are compatible with the other settings."""
        is_excluded = {
            "phases": self.ignore_brightness,
            "textures": self.rotation_invariant is not None and not self.rotation_invariant,
            "directions": self.rotation_invariant,
        }
        return tuple(
            name for name in READINGS if self.method != "paper" and not is_excluded.get(name)
        )

    def __post_init__(self) -> None:
        if self.method not in ("default", "paper"):
            raise InputError(f"method must be 'default' or 'paper', but it is {self.method!r}.")
        if self.reading is not None and self.reading not in self.allowed_modes:
            choices = "".join(f", or choose {name!r}" for name in self.allowed_modes)
            raise InputError(
                f"reading={self.reading!r} is unknown or conflicts with the other settings. "
                f"Leave it unset{choices}."
            )
        for option in fields(self):
            value = getattr(self, option.name)
            is_unset = value is None and option.default is None
            if "min" in option.metadata and not is_unset:
                limits = option.metadata["min"], option.metadata["max"]
                object.__setattr__(self, option.name, _validate_number(option.name, value, *limits))
        if self.channels is not None:
            channels = self.channels if isinstance(self.channels, Iterable) else [self.channels]
            indices = tuple(
                _validate_number("Each entry of channels", channel, 0, 2**16)
                for channel in channels
            )
            object.__setattr__(self, "channels", indices)


def resolve_settings(settings: object) -> Settings:
    """Return `settings`, or the defaults if it is None. Raise `InputError` for any other type."""
    if settings is None:
        return Settings()
    if not isinstance(settings, Settings):
        raise InputError(
            f"settings must be a Settings object or None, but it is {settings!r:.60} of type "
            f"{type(settings).__name__}. Pass the options as keywords, as in Settings(scale=16)."
        )
    return settings


def _validate_number(name: str, value: object, minimum: float, maximum: float) -> float:
    """Check the range of `value`, and return it as a built-in number of the type of `minimum`.

    The conversion makes a NumPy scalar print and serialise like a built-in number.
    """
    is_integer = isinstance(minimum, int)
    expected_type = Integral if is_integer else Real
    number = float(value) if isinstance(value, expected_type) else math.nan
    if not minimum <= number <= maximum:
        expected = "an integer" if is_integer else "a number"
        raise InputError(
            f"{name} must be {expected} from {minimum:.10g} to {maximum:.10g}, but it is {value!r}."
        )
    return int(number) if is_integer else number
