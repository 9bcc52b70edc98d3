"""Manduchi's spatial regularisation: a soft form of Besag's iterated conditional modes."""

from dataclasses import dataclass

import numpy as np

from ....core.arrays import Floats, apply_gaussian_blur, get_blur_radius
from ....core.parallel import map_parallel


@dataclass(frozen=True)
class SoftIcm:
    """Mean-field inference for a Potts prior whose neighbourhood is a Gaussian of `sigma` cells."""

    n_iterations: int = 3
    sigma: float = 3.0
    coupling: float = 12.0

    @property
    def support_radius(self) -> int:
        """The radius, in cells, of the neighbourhood that the result depends on."""
        return self.n_iterations * get_blur_radius(self.sigma)

    def regularise_posteriors(self, posteriors: Floats, weight: Floats) -> Floats:
        """Return the class `posteriors` after `n_iterations` mean-field updates.

        An update multiplies each posterior by the exponential of its neighbours' beliefs, which
        contribute in proportion to their `weight`.
        """
        beliefs = posteriors.copy()
        coupling = weight * np.float32(self.coupling)
        normalised_coupling = coupling
        sigmas = (self.sigma,) * weight.ndim

        def update_class(index: int) -> None:
            field = apply_gaussian_blur(beliefs[index] * normalised_coupling, sigmas)
            np.exp(field, out=field)
            np.multiply(field, posteriors[index], out=beliefs[index])

        for _ in range(self.n_iterations):
            map_parallel(update_class, range(len(beliefs)))
            # The next update normalises the beliefs as it reads them, which saves a pass.
            normaliser = 1 / beliefs.sum(axis=0)
            normalised_coupling = coupling * normaliser
        beliefs *= normaliser
        return beliefs
