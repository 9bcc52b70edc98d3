"""Check that the parts of a loaded model are consistent. The compiled kernels check no bounds.

The messages name the keys of the model file.
"""

from typing import Any

import numpy as np

from ...core.errors import InputError
from ..hints.feature_groups import BASE_CLASSES_GROUP, FEATURE_GROUP_SPECS, TEXTON_COUNTS
from ..hints.learner import Learner
from ..settings import MAX_CLUSTERS
from ..stages.features.extractor import FeatureExtractor
from ..stages.features.grid import Grid
from ..stages.grouping.tree import ClassTree
from ..stages.mixture.cluster_model import ClusterModel

_MAX_SUPPORT_RADIUS = 1024
_MAX_TEXTON_WIDTH = 256
_PYRAMID_LEVEL_COUNT = 5


def validate_model_fields(**fields: Any) -> dict[str, Any]:
    """Return the `fields` of a model. Raise `InputError` if they are inconsistent."""
    clusters = fields["predictor"].clusters
    _check_extractor(clusters.extractor)
    _check_clusters(clusters)
    _check_tree(fields["tree"])
    if fields["learner"] is not None:
        _check_feature_bank(fields["learner"], clusters)
        _check_examples(fields["learner"], clusters)
        _check_learner_classes(fields["learner"], fields["tree"])
    return fields


def _check_extractor(extractor: FeatureExtractor) -> None:
    signature = extractor.signature
    normalisation = extractor.normalisation
    n_channels = signature.n_channels
    channels = signature.channels or range(n_channels)
    row_count = len(normalisation.mixing_matrix)
    _require(max(channels) < n_channels, f"image/channels must be below {n_channels}")
    _require(
        len(channels) == len(normalisation.centre),
        f"normalisation/centre must have {len(channels)} entries",
    )
    _require(
        len(signature.channel_names or range(n_channels)) == n_channels,
        f"image/channel_names must have {n_channels} entries",
    )
    _require(
        row_count == 3 or not (normalisation.is_colour or extractor.hue_detail),
        f"normalisation/mix must have 3 rows for colour, but it has {row_count}",
    )
    _require(len(normalisation.texture_matrix) > 0, "normalisation/filtered must not be empty")
    _require(
        max((0, *extractor.intensity_channels)) < row_count,
        f"extractor/levels must be below {row_count}",
    )
    _require(
        len(signature.training_pitch) == signature.n_axes,
        f"image/spacing must have {signature.n_axes} entries",
    )
    waves = [wave for band in extractor.gabor.bands for wave in band.wave_vectors or [()]]
    _require(
        bool(waves) and all(len(wave) == signature.n_axes and any(wave) for wave in waves),
        f"gabor/bands must have non-zero wave vectors of length {signature.n_axes}",
    )
    grid = Grid.from_pitch(signature.training_pitch, extractor.bin_size, extractor.cell_size)
    radius = max(extractor.compute_support_radius(grid))
    _require(
        radius < _MAX_SUPPORT_RADIUS,
        f"the filters' support radius must be below {_MAX_SUPPORT_RADIUS}, but it is {radius}",
    )


def _check_clusters(clusters: ClusterModel) -> None:
    extractor = clusters.extractor
    mixture = clusters.mixture
    column_count = len(extractor.normalisation.mixing_matrix) + len(extractor.gabor.bands)
    _require(
        clusters.appearance.shape[1] == column_count,
        f"clusters/appearance must have {column_count} columns",
    )
    if extractor.projection is None:
        feature_count = len(mixture.space.centre)
    else:
        feature_count = extractor.projection.shape[1]
    _require(
        len(extractor.descriptors) == feature_count,
        f"extractor must give {feature_count} features, not {len(extractor.descriptors)}",
    )
    _require(
        0 < len(mixture.weights) <= MAX_CLUSTERS and mixture.means.size > 0,
        f"mixture must have from 1 to {MAX_CLUSTERS} clusters with non-empty means",
    )
    for candidate in filter(None, (mixture, clusters.full_mixture)):
        try:
            np.linalg.cholesky(candidate.covariances)
        except np.linalg.LinAlgError as error:
            raise InputError("mixture/covariances must be positive definite") from error


def _check_tree(tree: ClassTree) -> None:
    remaining_ids = set(tree.ids)
    _require(list(tree.ids) == sorted(remaining_ids), "tree/ids must be strictly increasing")
    for merge in tree.merges:
        _require(
            merge.kept != merge.absorbed and {merge.kept, merge.absorbed} <= remaining_ids,
            f"a merge must join two existing classes, but it joins "
            f"{merge.kept} and {merge.absorbed}",
        )
        remaining_ids.remove(merge.absorbed)
    class_counts = list(range(len(tree.ids), tree.min_classes - 1, -1))
    _require(
        [len(counts) for counts in tree.counts] == class_counts,
        "tree/counts must have one array per cut, with one row per class",
    )
    _require(
        tree.suggested_count in class_counts and tree.min_classes > 0,
        f"tree/suggested must be from {max(tree.min_classes, 1)} to {len(tree.ids)}, "
        f"but it is {tree.suggested_count}",
    )


def _check_feature_bank(learner: Learner, clusters: ClusterModel) -> None:
    bank = learner.bank
    pyramid = bank.pyramid
    _require(
        len(pyramid.sigmas) == len(pyramid.derivative_lengths) == _PYRAMID_LEVEL_COUNT,
        f"pyramid/sigmas and pyramid/spans must have {_PYRAMID_LEVEL_COUNT} entries",
    )
    row_count, column_count = pyramid.channel_matrix.shape
    channel_count = len(clusters.extractor.normalisation.mixing_matrix)
    _require(column_count == channel_count, f"pyramid/mix must have {channel_count} columns")
    _require(
        max(pyramid.n_filtered, pyramid.first_intensity_channel) <= row_count,
        f"pyramid/n_filtered and pyramid/first_level must not exceed {row_count}",
    )
    for group in bank.feature_groups:
        size, width = group.basis.shape
        textons = group.textons
        description = f"the entry {group.name!r:.40} of bank/views"
        _require(group.name in FEATURE_GROUP_SPECS, f"{description} has an unknown name")
        _require(
            size > 0 and width == len(group.centre),
            f"{description} must have a non-empty basis of {len(group.centre)} columns",
        )
        _require(
            (textons is not None) == (group.name in TEXTON_COUNTS),
            f"{description} has missing or unexpected textons",
        )
        _require(
            not textons or len(textons.weights) == len(textons.bias) == width < _MAX_TEXTON_WIDTH,
            f"{description} must have {width} textons, and fewer than {_MAX_TEXTON_WIDTH}",
        )
    # Each list holds the number of base classes, or is empty if the model has no corrections.
    group_sizes = [
        len(group.basis) for group in bank.feature_groups[-1:] if group.name == BASE_CLASSES_GROUP
    ]
    histogram_sizes = [len(bank.base_classes.counts)] if bank.base_classes else []
    scores = learner.base_class_scores
    score_sizes = [] if scores is None else [scores.shape[1]]
    _require(
        group_sizes == histogram_sizes == score_sizes,
        "bank/screen, learner/screen_scores and bank/views must have the same number of classes",
    )
    _require(
        len(learner.group_weights) == len(bank.feature_groups)
        and bool(learner.group_weights.any()),
        f"learner/weights must have {len(bank.feature_groups)} entries, not all zero",
    )


def _check_examples(learner: Learner, clusters: ClusterModel) -> None:
    examples = learner.examples
    column_count = learner.bank.column_slices[-1].stop
    leaf_count = len(learner.bank.leaf_classes.counts)
    cluster_count = len(clusters.mixture.weights)
    _require(
        examples.features.shape[1] == column_count,
        f"examples/views must have {column_count} columns",
    )
    _require(
        set(examples.class_ids.tolist()) <= set(learner.ids),
        "examples/classes must be among learner/ids",
    )
    _require(
        0 <= int(learner.centre_indices.max(initial=-1)) < len(examples),
        f"learner/centres must be non-empty and below {len(examples)}",
    )
    _require(
        int(examples.leaf_indices.max()) < leaf_count,
        f"examples/regions must be below {leaf_count}",
    )
    _require(
        int(examples.cluster_indices.max()) < cluster_count,
        f"examples/clusters must be below {cluster_count}",
    )


def _check_learner_classes(learner: Learner, tree: ClassTree) -> None:
    class_count = len(learner.ids)
    _require(
        len(learner.coefficients) == class_count,
        f"learner/coefficients must have {class_count} rows",
    )
    _require(learner.leaf_ids == tree.ids, "learner/leaves must equal tree/ids")
    _require(
        len(learner.leaf_class_indices) == len(tree.ids)
        and set(learner.leaf_class_indices) == set(range(class_count)),
        f"learner/roots must have {len(tree.ids)} entries that cover the {class_count} classes",
    )


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise InputError(message)
