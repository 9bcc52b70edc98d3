"""Per-image summaries, ranked by their need for inspection."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from ...file_io.refs import ImageRef
from ...measurement.areas import count_labels_by_plane
from ..batch.report import find_outlier_results
from ..labelling.image_result import ImageResult
from ..labelling.jobs import ImageJob
from ..labelling.thumbnails import render_thumbnail
from .predictions import Prediction, make_label_raster


@dataclass(frozen=True, eq=False)
class ImageReview:
    """The summary of one image of a study, from `Study.review`.

    Attributes
    ----------
    index, ref
        The image's index in the study, and its location.
    shares
        The area fraction of each class ID, over all frames.
    thumbnail
        An RGB preview with the class colours overlaid.
    doubt
        The estimated error: the fraction of pixels that are unlike the fitted data, plus the
        remaining fraction times the mean uncertainty.
    reason
        Why the image is an outlier, and what was assumed or normalised for it.
    result
        The image's area table and statistics, as in a batch run.
    """

    index: int
    ref: ImageRef
    shares: dict[int, float]
    thumbnail: NDArray[np.uint8] = field(repr=False)
    doubt: float
    reason: str
    result: ImageResult = field(repr=False)


def create_image_review(
    index: int, group: str, job: ImageJob, prediction: Prediction
) -> ImageReview:
    """Summarise the final labels that `job` makes of `prediction`, for the image at `index`."""
    labels = prediction.compute_final_labels(job)
    classes = job.config.legend
    result = job.build_result(prediction.statistics, count_labels_by_plane(job.raster, labels))
    result = replace(result, group=group)

    table = result.to_table()
    foreground_pixels = table["pixels"] * ~table["background"]
    foreground_count = max(foreground_pixels.sum(), 1)
    shares = {
        class_id: float(foreground_pixels[table["class"] == class_id].sum() / foreground_count)
        for class_id in classes.ids
    }

    label_levels = [make_label_raster(labels, job.raster)]
    side_by_side = np.asarray(render_thumbnail(job.create_preview(), label_levels, classes))
    overlay = side_by_side[:, side_by_side.shape[1] // 2 :].copy()

    unfamiliar_fraction = result.unfamiliar_share
    estimated_error = unfamiliar_fraction + (1 - unfamiliar_fraction) * prediction.mean_uncertainty
    notes = " ".join(result.notes)
    return ImageReview(index, job.image.ref, shares, overlay, estimated_error, notes, result)


def rank_reviews(reviews: Sequence[ImageReview]) -> list[ImageReview]:
    """Return `reviews` with the outliers first, then the others by descending estimated error."""
    outlier_reasons = find_outlier_results([review.result for review in reviews])
    outliers = [
        replace(reviews[index], reason=f"{reason}. {reviews[index].reason}".strip())
        for index, reason in outlier_reasons.items()
    ]
    others = [review for index, review in enumerate(reviews) if index not in outlier_reasons]
    return outliers + sorted(others, key=lambda review: -review.doubt)
