"""The definition of when cached results are current.

A result is current while its key equals the key built from the present inputs. Each key contains
the previous one, so a change invalidates its own stage and all later stages:

=============  ====================================  ===================================
Key            Inputs that it adds                   Result
=============  ====================================  ===================================
FeatureKey     pixels, mask, predictor               features and cluster posteriors
PredictionKey  tree, learner, class IDs, strokes     predicted labels
LabelKey       added classes, edits, minimum region  final labels
=============  ====================================  ===================================

Class names and colours are in no key, because they change no label. In memory, the parts of a
model are compared by identity. A batch run substitutes content hashes to store a `LabelKey`: see
`workflows.batch.stored_keys`.
"""

from collections.abc import Hashable
from dataclasses import dataclass

from ...core.sparse_labels import SparseLabels
from ...segmentation.hints.cache import IdentityKey
from ...segmentation.model import TextureModel
from .image_input import ImageInput
from .jobs import SegmentationConfig
from .touch_ups import RegionSize


@dataclass(frozen=True)
class FeatureKey:
    """The inputs that determine an image's features and cluster posteriors."""

    pixels: Hashable
    mask: str | None
    predictor: Hashable


@dataclass(frozen=True)
class PredictionKey:
    """The inputs that determine an image's labels before post-processing."""

    features: FeatureKey
    tree: Hashable
    learner: Hashable
    class_ids: tuple[int, ...]
    strokes: str | None


@dataclass(frozen=True)
class LabelKey:
    """The inputs that determine an image's final labels."""

    prediction: PredictionKey
    added_class_ids: tuple[int, ...]
    edits: str | None
    smallest_region: RegionSize | None


def build_feature_key(
    image: ImageInput, model: TextureModel | None, file_state: Hashable = None
) -> FeatureKey:
    """Return the key of the features of `image` under `model`, without reading a file.

    `file_state` is any value that changes when the image's files are rewritten.
    """
    predictor = None if model is None else IdentityKey(model.predictor)
    return FeatureKey((image.pixel_key, file_state), _get_digest(image.mask), predictor)


def build_prediction_key(
    image: ImageInput, config: SegmentationConfig | None, file_state: Hashable = None
) -> PredictionKey:
    """Return the key of the predicted labels of `image`. `config` is None if there is no model."""
    strokes = _get_digest(image.strokes)
    if config is None:
        return PredictionKey(build_feature_key(image, None, file_state), None, None, (), strokes)
    return PredictionKey(
        features=build_feature_key(image, config.model, file_state),
        tree=IdentityKey(config.model.tree),
        learner=IdentityKey(config.model.learner),
        class_ids=config.classes.ids,
        strokes=strokes,
    )


def build_label_key(
    image: ImageInput, config: SegmentationConfig | None, file_state: Hashable = None
) -> LabelKey:
    """Return the key of the final labels of `image`. `config` is None if there is no model."""
    prediction = build_prediction_key(image, config, file_state)
    edits = _get_digest(image.edits)
    if config is None:
        return LabelKey(prediction, (), edits, None)
    added_class_ids = tuple(style.id for style in config.added_styles)
    return LabelKey(prediction, added_class_ids, edits, config.smallest_region)


def _get_digest(annotation: SparseLabels | None) -> str | None:
    return None if annotation is None else annotation.digest
