"""The likelihood of cells under another exposure, computed without filtering them again.

A gain adds its logarithm to the texture features, and the intensity features are linear in it. The
features therefore move in few directions, along which each cluster's log-density is quadratic.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.arrays import Doubles, as_float32
from ..stages.features.exposure import Exposure
from ..stages.features.extractor import FeatureExtractor
from ..stages.mixture.cluster_model import ClusterModel
from .expectation import compute_displacements, compute_expectation
from .sample import SampledCells

_MAX_TOTAL_SLOPE = 1.2


@dataclass(frozen=True, eq=False)
class ExposureEstimate:
    """A change of exposure, with its goodness of fit.

    Attributes
    ----------
    change
        The log gain of each exposure group, then their offsets, then the illumination slopes.
    cluster_weights
        The mixture weights, re-estimated for `change`.
    score
        The mean log-likelihood of a cell.
    inlier_fraction
        The fraction of cells whose density is within the range of the fitted images.
    misfit
        The mean deficit, in nats, of a cell's log-density against its cluster's expectation. Unlike
        `score`, it does not favour narrow clusters, so it is comparable between filter passes.
    step
        The Newton step to add to `change`.
    """

    change: Doubles
    cluster_weights: Doubles
    score: float
    inlier_fraction: float
    misfit: float
    step: Doubles


class ExposureLikelihood:
    """The likelihood of `cells`, filtered under `exposure`, as a function of a further change."""

    def __init__(self, clusters: ClusterModel, cells: SampledCells, exposure: Exposure) -> None:
        # Prefer the full mixture: the projection omits directions that are sensitive to exposure.
        mixture = clusters.full_mixture or clusters.mixture
        extractor = clusters.extractor
        self._fitted = extractor.normalisation
        self._min_log_density = clusters.estimate_min_log_density(mixture)
        self._normalisation = exposure.adapt_normalisation(self._fitted)
        mix = self._normalisation.mixing_matrix
        channels = np.linalg.solve(mix @ mix.T, mix).T.astype(float) @ cells.intensities
        self._positions = as_float32(cells.positions)
        self.n_cells = cells.total_weight
        values = as_float32(cells.values)
        expanded = mixture.space.expand_features(values)
        standardised = expanded[1 : len(mixture.space.basis) + 1]
        scores = mixture.coefficients @ expanded - as_float32(np.log(mixture.weights))[:, None]

        self._entropies = mixture.entropies

        responses = mixture.space.basis @ _compute_feature_jacobian(extractor)
        basis, singular_values, right_vectors = np.linalg.svd(responses, full_matrices=False)
        is_significant = singular_values >= 1e-6 * singular_values[0]
        basis = basis[:, is_significant]
        gain_response, intensity_response = np.hsplit(
            singular_values[is_significant, None] * right_vectors[is_significant], 2
        )
        projected_precisions = basis.T @ mixture.precisions
        slopes = as_float32(projected_precisions.reshape(-1, len(standardised))) @ standardised
        np.subtract(
            as_float32(projected_precisions @ mixture.means[..., None]).reshape(-1, 1),
            slopes,
            out=slopes,
        )
        self._quadratics = (
            scores,
            slopes.reshape(*projected_precisions.shape[:2], -1),
            as_float32(projected_precisions @ basis),
        )
        # The Jacobian term of a gain. Without it, a lower gain would always raise the likelihood.
        covariance = np.cov(standardised, channels)
        feature_covariance, cross_covariance = np.hsplit(
            covariance[: len(standardised)], [len(standardised)]
        )
        regression = np.linalg.solve(
            feature_covariance + 1e-6 * np.eye(len(feature_covariance)), cross_covariance
        )
        groups = self._fitted.exposure_groups
        current = self._normalisation
        self._jacobian_rates = (regression * (basis @ intensity_response)).sum(axis=0) @ groups

        # In normalised units: raw zero, a unit of offset, and the fixed point of a gain.
        zero = current.centre / current.spread
        unit = current.compute_group_means(current.spread) / current.spread
        self._unit = unit
        self._pivot = current.compute_group_means(current.centre) / current.spread
        raw = channels + zero[:, None]
        raw_responses = [
            intensity_response[:, is_member] @ raw[is_member] for is_member in groups.T > 0
        ]
        rates = [
            (rate @ groups).T
            for rate in (gain_response, intensity_response * unit, intensity_response * self._pivot)
        ]
        self._responses = as_float32(rates), as_float32(raw_responses)

    @property
    def zero_change(self) -> Doubles:
        """The parameter vector that leaves the exposure unchanged."""
        return np.zeros(2 * len(self._jacobian_rates) + len(self._positions))

    def create_gain_change(self, log_gain: float) -> Doubles:
        """Return the parameter vector that only multiplies the raw values by ``exp(log_gain)``."""
        pivots = (self._pivot / self._unit)[self._fitted.exposure_groups.argmax(axis=0)]
        flat = np.zeros(len(self._positions))
        return np.concatenate([np.full(len(pivots), log_gain), math.expm1(log_gain) * pivots, flat])

    def to_exposure(self, change: Doubles) -> Exposure:
        """Return the exposure that results from `change`."""
        log_gain, group_offset, slope = self._split_change(change)
        current = self._normalisation
        gain = self._fitted.exposure_groups @ np.exp(log_gain)
        offset = self._fitted.exposure_groups @ group_offset
        shift = (gain - 1) * self._pivot - offset * self._unit
        centre = (current.centre + shift * current.spread) / gain
        return Exposure.from_statistics(self._fitted, centre, current.spread / gain, slope)

    def run_em_step(self, change: Doubles, cluster_weights: Doubles) -> ExposureEstimate:
        """Score `change`, re-estimate `cluster_weights`, and compute the next Newton step."""
        log_gain, offset, slope = self._split_change(as_float32(change))
        log_weights = np.log(cluster_weights)
        light = 1 + slope @ self._positions
        log_light = np.log(light)
        light_gradients = -self._positions / light
        displacements, derivatives = compute_displacements(
            *self._responses, log_gain, offset, light, log_light, light_gradients
        )
        expectation = compute_expectation(
            *self._quadratics,
            as_float32(log_weights),
            displacements,
            derivatives,
            self._min_log_density,
        )

        total_rate = self._jacobian_rates.sum()
        total_weight = expectation.cell_weights.sum(dtype=np.float64)
        flat = derivatives.reshape(len(change), -1)
        # The cell weights apply to the Jacobian term too.
        jacobian_gradient = (
            total_weight * self._jacobian_rates,
            0 * offset,
            total_rate * (light_gradients @ expectation.cell_weights),
        )
        gradient = flat @ expectation.slopes.ravel() + np.concatenate(jacobian_gradient)
        hessian = (flat @ expectation.curvature_products.reshape(flat.shape).T).astype(np.float64)
        hessian.flat[:: len(change) + 1] += 1e-4 * hessian.diagonal() + 0.1 * len(light)
        log_jacobian = total_weight * (self._jacobian_rates @ log_gain) - total_rate * (
            log_light @ expectation.cell_weights
        )
        density = expectation.density.mean(dtype=np.float64)
        sizes = expectation.weighted_sizes + 0.1
        return ExposureEstimate(
            change,
            sizes / sizes.sum(),
            score=float(density + log_jacobian / len(light)),
            inlier_fraction=np.count_nonzero(expectation.cell_weights == 1) / len(light),
            misfit=float(
                expectation.sizes @ (log_weights - self._entropies) / len(light) - density
            ),
            step=np.linalg.solve(hessian, gradient),
        )

    def clip_change(self, change: Doubles) -> Doubles:
        """Limit `change` to log gains from -2 to 2 and a strictly positive illumination."""
        log_gain, offset, slope = self._split_change(change)
        slope = slope * _MAX_TOTAL_SLOPE / max(np.abs(slope).sum(), _MAX_TOTAL_SLOPE)
        return np.concatenate([log_gain.clip(-2, 2), offset, slope])

    def _split_change(self, change: NDArray[Any]) -> tuple[NDArray[Any], ...]:
        count = len(self._jacobian_rates)
        return change[:count], change[count : 2 * count], change[2 * count :]


def _compute_feature_jacobian(extractor: FeatureExtractor) -> NDArray[Any]:
    """Return the derivatives of the features by each channel's log gain, then by its value."""
    zeros = np.zeros(len(extractor.normalisation.centre))
    responses = np.array(
        [
            np.r_[zeros + feature.gain_sensitivity, zeros + feature.value_sensitivity]
            for feature in extractor.descriptors
        ]
    )
    return responses if extractor.projection is None else extractor.projection @ responses
