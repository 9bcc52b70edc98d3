"""The inference stages of a model, which annotations and class edits do not change."""

from dataclasses import dataclass

from ..exposure.matching import ExposureThresholds
from ..stages.mixture.cluster_model import ClusterModel
from .labellers import Labeller
from .uncertainty import UncertaintyParameters


@dataclass(frozen=True, eq=False)
class Predictor:
    """The stages of inference in execution order, each with all its parameters.

    Attributes
    ----------
    exposure
        The thresholds for normalising the intensities of a plane, or None to disable that.
    clusters
        The feature extractor and the Gaussian mixture.
    sigma
        The σ, in pixels, with which the cluster posteriors were smoothed for grouping.
    labeller
        Converts cluster posteriors to regularised class posteriors.
    uncertainty
        Estimates the error probability of the labels.
    """

    exposure: ExposureThresholds | None
    clusters: ClusterModel
    sigma: float
    labeller: Labeller
    uncertainty: UncertaintyParameters
