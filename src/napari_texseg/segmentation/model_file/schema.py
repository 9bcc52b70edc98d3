"""The current format of the model file: every key, with its type and its range.

The file stores the constants of feature extraction and labelling, so that new defaults change no
saved model. A change to a released key needs a new `FORMAT_VERSION` and a migration.
"""

import numpy as np

from ...core.image.raster import MAX_CHANNELS
from ...core.image.signature import ImageSignature
from ...core.legend import Style
from ...core.schema import ArrayField, ListOf, Nullable, OneOf, Record, Scalar
from ..exposure.matching import ExposureThresholds
from ..hints.examples import NO_STROKE, Examples
from ..hints.feature_groups import (
    ClassHistograms,
    FeatureBank,
    FeatureGroup,
    Textons,
)
from ..hints.learner import Learner, ScoringParameters
from ..hints.pyramid import Pyramid
from ..inference.labellers import IcmLabeller, PottsLabeller
from ..inference.predictor import Predictor
from ..inference.uncertainty import UncertaintyParameters
from ..settings import MAX_CLUSTERS, MIN_SCALE, Settings
from ..stages.features.extractor import FeatureExtractor
from ..stages.features.feature_types import GaborEnergy, HueDetail, Polarity
from ..stages.features.gabor import Band
from ..stages.features.normalisation import Normalisation
from ..stages.grouping.mode_selection import ModeSelection
from ..stages.grouping.tree import ClassTree, Merge
from ..stages.labelling.edges import EdgeCostModel
from ..stages.labelling.icm import SoftIcm
from ..stages.labelling.potts import SweepParameters
from ..stages.labelling.upsampling import BoundaryUpsampler
from ..stages.mixture.cluster_model import ClusterModel
from ..stages.mixture.gaussians import FeatureSpace, Mixture
from .validation import validate_model_fields

FORMAT_VERSION = 2

FLAG = Scalar(bool)
TEXT = Scalar(str)
NON_NEGATIVE_INTEGER = Scalar(int, 0)
NUMBER = Scalar(float)
FRACTION = Scalar(float, 0, 1)
WEIGHT = Scalar(float, 0, 1e3)
POSITIVE = Scalar(float, 1e-6, 1e6)
LENGTH = Scalar(float, 0, 2**17)
CLASS_ID = Scalar(int, 1, 2**32)
MIN_POSITIVE = 1e-300

SETTINGS = Record(
    Settings,
    method=TEXT,
    scale=Nullable(NUMBER),
    rotation_invariant=Nullable(FLAG),
    ignore_brightness=FLAG,
    channels=Nullable(ListOf(NON_NEGATIVE_INTEGER)),
    n_clusters=NON_NEGATIVE_INTEGER,
    sigma=Nullable(NUMBER),
    match_exposure=FLAG,
    seed=NON_NEGATIVE_INTEGER,
    reading=Nullable(TEXT),
)
SIGNATURE = Record(
    ImageSignature,
    n_axes=Scalar(int, 2, 3),
    n_channels=Scalar(int, 1, MAX_CHANNELS),
    channels=Nullable(ListOf(NON_NEGATIVE_INTEGER)),
    spacing=Nullable(ListOf(Scalar(float, MIN_POSITIVE))),
    unit=Nullable(TEXT),
    channel_names=Nullable(ListOf(TEXT)),
    hides_overlays=FLAG,
)
NORMALISATION = Record(
    Normalisation,
    centre=ArrayField(np.float64, "channels"),
    spread=ArrayField(np.float64, "channels", minimum=MIN_POSITIVE),
    low=ArrayField(np.float32, "channels"),
    high=ArrayField(np.float32, "channels"),
    mix=("mixing_matrix", ArrayField(np.float32, None, "channels")),
    filtered=("texture_matrix", ArrayField(np.float32, None, "channels")),
    is_colour=FLAG,
)
GABOR = Record(
    GaborEnergy,
    bands=ListOf(
        Record(Band, sigma=POSITIVE, waves=("wave_vectors", ListOf(ListOf(NUMBER), 32))), 8
    ),
    floor=Nullable(POSITIVE),
    smoothing=LENGTH,
    flat_radius=LENGTH,
    rotation_invariant=FLAG,
    ignore_brightness=FLAG,
)
EXTRACTOR = Record(
    FeatureExtractor,
    image=("signature", SIGNATURE),
    normalisation=NORMALISATION,
    scale=Scalar(float, MIN_SCALE, 8192),
    bin_size=POSITIVE,
    cell_size=POSITIVE,
    level_blur=("intensity_sigma", LENGTH),
    border=("border_sigma", LENGTH),
    least_weight=("min_weight", FRACTION),
    gabor=GABOR,
    polarity=Nullable(
        Record(Polarity, grains=("sigmas", ListOf(POSITIVE, 8)), floor=POSITIVE, smoothing=LENGTH)
    ),
    hue_detail=Nullable(
        Record(HueDetail, floor=POSITIVE, smoothing=LENGTH, ridge=("opening_radius", LENGTH))
    ),
    levels=("intensity_channels", ListOf(NON_NEGATIVE_INTEGER)),
    projection=Nullable(ArrayField(np.float32, "features", None)),
    level_limit=("max_pyramid_frequency", Nullable(FRACTION)),
)


def _create_mixture_record(size: str) -> Record:
    basis = ArrayField(np.float32, size, "features")
    return Record(
        Mixture,
        space=Record(FeatureSpace, centre=ArrayField(np.float32, "features"), basis=basis),
        weights=ArrayField(np.float64, "clusters", minimum=MIN_POSITIVE),
        means=ArrayField(np.float64, "clusters", size),
        covariances=ArrayField(np.float64, "clusters", size, size),
    )


CLUSTERS = Record(
    ClusterModel,
    extractor=EXTRACTOR,
    mixture=_create_mixture_record("mixes"),
    full_mixture=Nullable(_create_mixture_record("features")),
    appearance=ArrayField(np.float32, "clusters", None),
    least_density=("min_log_density", NUMBER),
)
BORDERS = Record(
    BoundaryUpsampler, step=("intensity_scale", POSITIVE), sigma=Scalar(float, 0.1, 10)
)
EDGES = Record(
    EdgeCostModel,
    mean_step=("mean_difference", POSITIVE),
    mean_cost=POSITIVE,
    steepness=("decay_rate", WEIGHT),
    least=("min_cost_fraction", FRACTION),
)
SWEEPS = Record(
    SweepParameters,
    spread=("diagonal_weight", FRACTION),
    reach=("support_radius", WEIGHT),
    fade=("decay_rate", WEIGHT),
    feedback=FRACTION,
)
LABELLER = OneOf(
    icm=Record(
        IcmLabeller,
        borders=BORDERS,
        icm=Record(
            SoftIcm,
            rounds=("n_iterations", Scalar(int, 1, 32)),
            sigma=WEIGHT,
            coupling=Scalar(float, 0, 50),
        ),
    ),
    potts=Record(
        PottsLabeller,
        borders=BORDERS,
        edges=EDGES,
        sweeps=SWEEPS,
        floor=("probability_floor", Scalar(float, 1e-6, 1)),
        exclusivity=FRACTION,
        sharpness=("inverse_temperature", POSITIVE),
    ),
)
EXPOSURE = Record(
    ExposureThresholds,
    worthwhile=("min_improvement", WEIGHT),
    far=("large_misfit", WEIGHT),
    poor=("moderate_misfit", WEIGHT),
    slight=("small_correction", WEIGHT),
    textures=("min_texture_count", WEIGHT),
)
UNCERTAINTY = Record(
    UncertaintyParameters,
    posterior=("posterior_weight", FRACTION),
    shared=("shared_cluster_weight", FRACTION),
    region_width=WEIGHT,
    boundary=("boundary_weight", FRACTION),
    boundary_width=WEIGHT,
    unlikely_share=("min_outlier_fraction", FRACTION),
)
PREDICTOR = Record(
    Predictor,
    exposure=Nullable(EXPOSURE),
    clusters=CLUSTERS,
    sigma=LENGTH,
    labeller=LABELLER,
    doubt=("uncertainty", UNCERTAINTY),
)
TREE = Record(
    ClassTree,
    ids=ListOf(CLASS_ID),
    merges=ListOf(Record(Merge, kept=CLASS_ID, absorbed=CLASS_ID, cost=NUMBER)),
    counts=ListOf(ArrayField(np.float32, None, "clusters", minimum=0)),
    suggested=("suggested_count", NON_NEGATIVE_INTEGER),
    smoothness=WEIGHT,
    odds_scale=Nullable(POSITIVE),
)
HISTOGRAMS = Record(
    ClassHistograms, counts=ArrayField(np.float32, None, "clusters", minimum=0), smoothness=WEIGHT
)
SHORT_LENGTH = Scalar(float, 0.1, 100)
FEATURE_GROUP = Record(
    FeatureGroup,
    name=TEXT,
    sigma=SHORT_LENGTH,
    centre=ArrayField(np.float32, None),
    basis=ArrayField(np.float32, None, None),
    textons=Nullable(
        Record(
            Textons, weights=ArrayField(np.float32, None, None), bias=ArrayField(np.float32, None)
        )
    ),
)
FEATURE_BANK = Record(
    FeatureBank,
    pyramid=Record(
        Pyramid,
        scale=Scalar(float, MIN_SCALE, 8192),
        mix=("channel_matrix", ArrayField(np.float32, None, None)),
        n_filtered=Scalar(int, 1, 8),
        first_level=("first_intensity_channel", NON_NEGATIVE_INTEGER),
        sigmas=ListOf(SHORT_LENGTH),
        spans=("derivative_lengths", ListOf(SHORT_LENGTH)),
        knee=("compression_threshold", POSITIVE),
    ),
    edges=EDGES,
    regions=("leaf_classes", HISTOGRAMS),
    ancestry=ArrayField(np.float32, None, None),
    suggested=("suggested_classes", HISTOGRAMS),
    screen=("base_classes", Nullable(HISTOGRAMS)),
    is_folder=("is_multi_plane", FLAG),
    views=("feature_groups", ListOf(FEATURE_GROUP, 32)),
)
INDICES = ArrayField(np.int64, "examples", minimum=0)
LEARNER = Record(
    Learner,
    bank=FEATURE_BANK,
    examples=Record(
        Examples,
        views=("features", ArrayField(np.float32, "examples", None)),
        classes=("class_ids", INDICES),
        strokes=("stroke_ids", ArrayField(np.int64, "examples", minimum=NO_STROKE)),
        groups=("stroke_group_ids", INDICES),
        clusters=("cluster_indices", INDICES),
        regions=("leaf_indices", INDICES),
    ),
    ids=ListOf(CLASS_ID, MAX_CLUSTERS),
    weights=("group_weights", ArrayField(np.float32, None, minimum=0)),
    centres=("centre_indices", ArrayField(np.int64, "centres", minimum=0)),
    coefficients=ArrayField(np.float32, "hinted", "centres"),
    screen_scores=("base_class_scores", Nullable(ArrayField(np.float32, "hinted", None))),
    cluster_scores=ArrayField(np.float32, "hinted", "clusters"),
    rule=(
        "scoring",
        Record(
            ScoringParameters,
            is_fine=FLAG,
            smoothness=POSITIVE,
            sharpness=("inverse_temperature", WEIGHT),
            lapse=("label_smoothing", FRACTION),
            sweeps=SWEEPS,
            borders=BORDERS,
            close=("refinement_margin", POSITIVE),
            near_sigma=("residual_sigma", SHORT_LENGTH),
            near_area=("residual_half_coverage", POSITIVE),
            pin=("constraint_score", WEIGHT),
        ),
    ),
    leaves=("leaf_ids", ListOf(CLASS_ID)),
    roots=("leaf_class_indices", ListOf(NON_NEGATIVE_INTEGER)),
)
CHOICE = Nullable(Record(ModeSelection, reading=TEXT, tied=("tied_reading", Nullable(TEXT))))
STYLES = ListOf(Record(Style, id=CLASS_ID, name=TEXT, colour=TEXT, background=FLAG))


MODEL = Record(
    validate_model_fields,
    settings=SETTINGS,
    predictor=PREDICTOR,
    tree=TREE,
    styles=STYLES,
    learner=Nullable(LEARNER),
    choice=CHOICE,
)
