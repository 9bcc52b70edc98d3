"""Resolve the coordinate transformations of an OME-Zarr level to a scale and a translation."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Transformation(NamedTuple):
    """The mapping ``scale * x + translation``, with one value of each for each axis."""

    scale: NDArray[np.float64]
    translation: NDArray[np.float64]

    def compose(self, second: Transformation) -> Transformation:
        """Return the mapping that applies this one and then `second`."""
        translation = self.translation * second.scale + second.translation
        return Transformation(self.scale * second.scale, translation)

    def invert(self) -> Transformation:
        """Return the inverse mapping."""
        return Transformation(1 / self.scale, -self.translation / self.scale)


def resolve_transformation(
    multiscale: dict[str, Any], level: int
) -> tuple[list[Any], Transformation | None]:
    """Return the physical axes of `multiscale`, and the mapping to them from the array `level`.

    The mapping is None unless it consists of scales and translations.
    """
    level_steps = multiscale["datasets"][level].get("coordinateTransformations", [])
    shared_steps = multiscale.get("coordinateTransformations", [])
    if "coordinateSystems" not in multiscale:
        # Early versions list only names, and the earliest have five fixed axes.
        entries = multiscale.get("axes", "tczyx")
        axes = [entry if isinstance(entry, dict) else {"name": entry} for entry in entries]
        return axes, _parse_sequence([*level_steps, *shared_steps], len(axes))
    systems = {system["name"]: system["axes"] for system in multiscale["coordinateSystems"]}
    source, target = _get_endpoints(level_steps[0])
    is_reversed = target not in systems and source in systems
    intrinsic_name = source if is_reversed else target
    if intrinsic_name not in systems:
        intrinsic_name = next(iter(systems))
    intrinsic = _parse_sequence(level_steps, len(systems[intrinsic_name]))
    if intrinsic is None:
        return systems[intrinsic_name], None
    mappings = {intrinsic_name: intrinsic.invert() if is_reversed else intrinsic}
    _add_linked_systems(mappings, systems, shared_steps)
    name = _select_physical_system({name: systems[name] for name in mappings})
    return systems[name], mappings[name]


def _add_linked_systems(
    mappings: dict[str, Transformation], systems: dict[str, list[Any]], steps: list[Any]
) -> None:
    """Add to `mappings` each of `systems` that `steps` link to it, in either direction."""
    pending_names = list(mappings)
    while pending_names:
        name = pending_names.pop(0)
        ndim = len(systems[name])
        for step in steps:
            source, target = _get_endpoints(step)
            other = target if source == name else source
            is_new = name in (source, target) and other not in mappings
            if is_new and len(systems.get(other, ())) == ndim and (link := _parse_step(step, ndim)):
                mappings[other] = mappings[name].compose(link if source == name else link.invert())
                pending_names.append(other)


def _select_physical_system(systems: dict[str, list[Any]]) -> str:
    """Return the name of the one of `systems` to measure in. The first is the intrinsic one."""
    names = [name for name, axes in systems.items() if name != "array" and axes[-1].get("unit")]
    if "physical" in names:
        return "physical"
    # A single further system corresponds to the shared transformation of earlier versions.
    return names[-1] if len(names) == 2 else next(iter(names or systems))


def _get_endpoints(step: dict[str, Any]) -> tuple[str, str]:
    """Return the names of the input and output systems of `step`, which are empty for an array."""
    source, target = (
        endpoint if isinstance(endpoint, str) else endpoint.get("name") or ""
        for endpoint in (step.get("input") or "", step.get("output") or "")
    )
    return source, target


def _parse_sequence(steps: list[Any], ndim: int) -> Transformation | None:
    result = Transformation(np.ones(ndim), np.zeros(ndim))
    for step in steps:
        if (transformation := _parse_step(step, ndim)) is None:
            return None
        result = result.compose(transformation)
    return result


def _parse_step(step: dict[str, Any], ndim: int) -> Transformation | None:
    match step:
        case {"type": "identity"}:
            return _parse_sequence([], ndim)
        case {"type": "sequence", "transformations": steps}:
            return _parse_sequence(steps, ndim)
        case {"type": "bijection", "forward": forward}:
            return _parse_step(forward, ndim)
        case {"type": "scale", "scale": scale}:
            return Transformation(np.ones(ndim) * scale, np.zeros(ndim))
        case {"type": "translation", "translation": translation}:
            return Transformation(np.ones(ndim), np.zeros(ndim) + translation)
        case {"type": "affine", "affine": rows} if np.shape(rows) == (ndim, ndim + 1):
            matrix = np.array(rows, float)
            is_diagonal = np.array_equal(matrix[:, :-1], np.diag(matrix.diagonal()))
            return Transformation(matrix.diagonal(), matrix[:, -1]) if is_diagonal else None
    return None
