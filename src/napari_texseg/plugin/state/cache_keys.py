"""The cache keys of a study's images, as `workflows.labelling.keys` defines them.

That module imports the segmentation method, so it is imported on use and the dock opens quickly.
"""

from typing import TYPE_CHECKING

import napari_texseg as ts

if TYPE_CHECKING:
    from ...workflows.labelling.keys import FeatureKey, LabelKey


def get_feature_key(study: ts.Study, image: ts.io.ImageRef | int) -> FeatureKey:
    """Return the key that changes when the features of `image` must be computed again."""
    from ...workflows.labelling.keys import build_feature_key

    return build_feature_key(study[image], study.model)


def get_label_key(study: ts.Study, image: ts.io.ImageRef | int) -> LabelKey:
    """Return the key that changes when the final labels of `image` may change."""
    from ...workflows.labelling.keys import build_label_key

    config = None if study.model is None else study.document.config
    return build_label_key(study[image], config)
