"""The measurements and notes for one segmented image."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ...file_io.refs import ImageRef
from ...measurement import Table


@dataclass(frozen=True)
class ImageResult:
    """The result for one segmented image.

    Attributes
    ----------
    name, path, series
        The image's name, its file, and its index within that file.
    level, n_levels
        The pyramid level that was segmented, from 0, and the number of levels.
    unfamiliar_share
        The fraction of pixels that are outliers under the model.
    cluster_shares
        The fraction of pixels in each cluster.
    areas
        The image's columns of the area table.
    notes
        Sentences that state what was assumed or corrected.
    group
        The image's group in a study.
    labels
        The name of the label file in the output directory.
    relative_path
        `path` relative to the output directory.
    thumbnail
        The contact sheet thumbnail, as a base64-encoded JPEG.
    run_key, key
        Hashes of the model and options, and of those together with the image.
    """

    name: str
    path: str
    level: int
    n_levels: int
    unfamiliar_share: float
    cluster_shares: tuple[float, ...] = field(repr=False)
    areas: dict[str, list[Any]] = field(repr=False)
    series: int | None = None
    notes: tuple[str, ...] = ()
    group: str = ""
    labels: str = ""
    relative_path: str = field(default="", repr=False)
    thumbnail: str = field(default="", repr=False)
    run_key: str = field(default="", repr=False)
    key: str = field(default="", repr=False)

    @property
    def ref(self) -> ImageRef:
        """The image's last known location."""
        return ImageRef(Path(self.path), self.series)

    def to_table(self) -> Table:
        """Return the image's rows of the area table.

        Returns
        -------
        Table
            The columns of ``areas.csv`` except ``image`` and ``group``.
        """
        row_count = len(self.areas["class"])
        columns = dict(self.areas)
        exposure_columns = {name: columns.pop(name) for name in ("gain", "offset")}
        columns["unfamiliar_share"] = [round(self.unfamiliar_share, 5)] * row_count
        columns["level"] = [self.level] * row_count
        columns |= exposure_columns
        # Results of releases up to 0.2.0 have no such count.
        if "excluded_pixels" in columns:
            columns["excluded_pixels"] = columns.pop("excluded_pixels")
        return {name: np.array(column) for name, column in columns.items()}
