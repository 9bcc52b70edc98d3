"""The compiled loops of one EM iteration of the exposure search, which runs dozens per plane."""

from typing import NamedTuple

import numpy as np

from ...core.arrays import Doubles, Floats, apply_softmax, compile_kernel

_ROBUST_LOSS_SCALE = 2.0
"""This many nats below the fit's minimum log-density, the loss becomes logarithmic."""


class Expectation(NamedTuple):
    """The result of an E step on displaced cells. The last axis is over cells or over clusters.

    Attributes
    ----------
    density, cell_weights
        The robust log-density of each cell, and its derivative by the plain log-density.
    sizes, weighted_sizes
        The sum of each cluster's posteriors, without and with `cell_weights`.
    slopes, curvature_products
        The gradient of the density along each direction, and its curvature times each derivative.
    """

    density: Floats
    cell_weights: Floats
    sizes: Doubles
    weighted_sizes: Doubles
    slopes: Floats
    curvature_products: Floats


def compute_displacements(
    rates: Floats,
    raw_responses: Floats,
    log_gains: Floats,
    offsets: Floats,
    light: Floats,
    log_light: Floats,
    light_gradients: Floats,
) -> tuple[Floats, Floats]:
    """Return each cell's displacement along each direction, and its derivative by each parameter.

    For each exposure group and direction, `rates` holds the displacement per unit of log gain, per
    unit of offset, and of the intensity that a gain leaves fixed. `raw_responses` holds that of
    each cell's own intensity. `light_gradients` is the derivative of ``-log_light`` by each slope.
    """
    displacements = np.zeros(raw_responses.shape[1:], np.float32)
    derivatives = np.zeros(
        (2 * len(raw_responses) + len(light_gradients), *displacements.shape), np.float32
    )
    _accumulate_displacements(
        rates,
        raw_responses,
        log_gains,
        offsets,
        light,
        log_light,
        light_gradients,
        displacements,
        derivatives,
    )
    return displacements, derivatives


def compute_expectation(
    scores: Floats,
    slopes: Floats,
    curvatures: Floats,
    log_weights: Floats,
    displacements: Floats,
    derivatives: Floats,
    min_log_density: float,
) -> Expectation:
    """Run the E step. Each cluster's log-density is a quadratic function of `displacements`."""
    flat_curvatures = curvatures.reshape(len(scores), -1)
    posteriors = flat_curvatures @ (displacements[:, None] * displacements).reshape(
        -1, displacements.shape[1]
    )
    _evaluate_quadratics(scores, slopes, log_weights, displacements, posteriors)
    density = apply_softmax(posteriors)
    excess = np.maximum(np.float32(min_log_density) - density, 0) / np.float32(_ROBUST_LOSS_SCALE)
    density += np.float32(_ROBUST_LOSS_SCALE) * (excess - np.log1p(excess))
    cell_weights = 1 / (1 + excess)
    sizes = np.zeros((2, len(scores)))
    slope = np.zeros_like(displacements)
    curvature_products = np.zeros_like(derivatives)
    _accumulate_posteriors(posteriors, cell_weights, slopes, sizes, slope)
    curvature = (flat_curvatures.T @ posteriors).reshape(len(displacements), *displacements.shape)
    _apply_curvature(curvature, displacements, derivatives, slope, curvature_products)
    return Expectation(density, cell_weights, sizes[0], sizes[1], slope, curvature_products)


@compile_kernel
def _accumulate_displacements(
    rates: Floats,
    raw_responses: Floats,
    log_gains: Floats,
    offsets: Floats,
    light: Floats,
    log_light: Floats,
    light_gradients: Floats,
    displacements: Floats,
    derivatives: Floats,
) -> None:
    n_groups = len(raw_responses)
    for group in range(n_groups):
        log_gain = log_gains[group]
        gain = np.exp(log_gains[group])
        for direction in range(len(displacements)):
            gain_rate = rates[0, group, direction]
            offset_rate = rates[1, group, direction]
            pivot = rates[2, group, direction]
            raw_response = raw_responses[group, direction]
            displacement = displacements[direction]
            fixed = gain_rate * log_gain + offset_rate * offsets[group] + pivot - gain * pivot
            gain_derivative = derivatives[group, direction]
            offset_derivative = derivatives[n_groups + group, direction]
            for i in range(len(displacement)):
                raw = gain * raw_response[i] / light[i]
                displacement[i] += fixed - gain_rate * log_light[i] + raw - raw_response[i]
                gain_derivative[i] = gain_rate + raw - gain * pivot
                offset_derivative[i] = offset_rate
            for axis in range(len(light_gradients)):
                slope_derivative = derivatives[2 * n_groups + axis, direction]
                light_gradient = light_gradients[axis]
                for i in range(len(displacement)):
                    slope_derivative[i] += (gain_derivative[i] + gain * pivot) * light_gradient[i]


@compile_kernel
def _evaluate_quadratics(
    scores: Floats, slopes: Floats, log_weights: Floats, displacements: Floats, out: Floats
) -> None:
    """Replace the quadratic terms in `out` with the log-density of each cluster at each cell."""
    for cluster in range(len(scores)):
        score = out[cluster]
        start = scores[cluster]
        log_weight = log_weights[cluster]
        for i in range(len(score)):
            score[i] = start[i] + log_weight - np.float32(0.5) * score[i]
        for direction in range(len(displacements)):
            slope = slopes[cluster, direction]
            displacement = displacements[direction]
            for i in range(len(score)):
                score[i] += displacement[i] * slope[i]


@compile_kernel
def _accumulate_posteriors(
    posteriors: Floats, cell_weights: Floats, slopes: Floats, sizes: Doubles, out: Floats
) -> None:
    """Multiply `posteriors` by `cell_weights`, and add each cell's mean cluster slope to `out`."""
    for cluster in range(len(posteriors)):
        weight = posteriors[cluster]
        size = np.float32(0)
        weighted_size = np.float32(0)
        for i in range(len(cell_weights)):
            size += weight[i]
            weight[i] *= cell_weights[i]
            weighted_size += weight[i]
        sizes[0, cluster] = size
        sizes[1, cluster] = weighted_size
        for direction in range(len(out)):
            total = out[direction]
            slope = slopes[cluster, direction]
            for i in range(len(cell_weights)):
                total[i] += weight[i] * slope[i]


@compile_kernel
def _apply_curvature(
    curvature: Floats,
    displacements: Floats,
    derivatives: Floats,
    slopes: Floats,
    curvature_products: Floats,
) -> None:
    """Evaluate `slopes` at `displacements`, and multiply `curvature` by each of `derivatives`."""
    for direction in range(len(displacements)):
        for other in range(len(displacements)):
            coefficient = curvature[direction, other]
            slope = slopes[direction]
            displacement = displacements[other]
            for i in range(len(coefficient)):
                slope[i] -= coefficient[i] * displacement[i]
            for parameter in range(len(curvature_products)):
                product = curvature_products[parameter, direction]
                derivative = derivatives[parameter, other]
                for i in range(len(coefficient)):
                    product[i] += coefficient[i] * derivative[i]
