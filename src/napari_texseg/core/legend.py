"""The classes of one cut of the merge tree, and their display styles."""

import colorsys
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import InputError

type Floats = NDArray[np.float32]  # Duplicated from `arrays`, which imports numba.

MAX_STRATA = 255
"""The maximum number of distinct class IDs in an annotation or a spot check."""

# Orange and pink come late, because on an H&E section they resemble eosin.
_PALETTE = (
    "#4e9fe5",
    "#c8f000",
    "#12a05f",
    "#9a6ae1",
    "#3fd8d0",
    "#f28e2b",
    "#e1447a",
    "#9c755f",
    "#ff9dc7",
    "#2f7a55",
    "#4250c8",
    "#d0d0d0",
)


@dataclass(frozen=True)
class Style:
    """The name, colour and background flag of a class.

    Parameters
    ----------
    id
        The class ID, which is the class's value in a label image.
    name
        The name in tables and legends.
    colour
        The colour, as ``"#rrggbb"``.
    background
        Whether the class is excluded from area fractions.
    """

    id: int
    name: str
    colour: str
    background: bool = False

    def __post_init__(self) -> None:
        if not re.fullmatch("#[0-9a-fA-F]{6}", self.colour):
            raise InputError(
                f"colour must have the form '#rrggbb', such as '#ff8800', but {self.colour!r} "
                "is not a colour of that form."
            )

    @classmethod
    def create_default(cls, class_id: int) -> Style:
        """Create the style of a class that has not been renamed or recoloured.

        Parameters
        ----------
        class_id
            The class ID, from 1.

        Returns
        -------
        Style
            A style named ``"Class <class_id>"``, whose colour depends only on `class_id`.
        """
        if class_id <= len(_PALETTE):
            colour = _PALETTE[class_id - 1]
        else:
            hue = class_id * 0.618 % 1
            saturation = 0.45 + 0.2 * (class_id % 3)
            rgb = colorsys.hsv_to_rgb(hue, saturation, 0.85)
            colour = "#" + bytes(round(255 * component) for component in rgb).hex()
        return cls(class_id, f"Class {class_id}", colour)


@dataclass(frozen=True, eq=False)
class Classes:
    """The classes of one cut of the merge tree, in ascending order of class ID.

    Attributes
    ----------
    ids, names, colours, background
        The fields of each class's `Style`.
    counts
        The weight of each cluster in each class in the training sample, of shape
        ``(classes, clusters)``.
    smoothness
        The cost of a boundary between two classes.
    cut_error_probabilities
        For each class and cluster, the probability that such a cell would have another class if
        the tree were cut at the true number of classes.

    Examples
    --------
    >>> ts.fit(ts.synthetic.halves()[0]).classes(2).names
    ('Class 1', 'Class 2')
    """

    ids: tuple[int, ...]
    names: tuple[str, ...]
    colours: tuple[str, ...]
    background: tuple[bool, ...]
    counts: Floats
    smoothness: float
    cut_error_probabilities: Floats

    @classmethod
    def from_tree_cut(
        cls,
        tree_cut: tuple[tuple[int, ...], Floats, Floats],
        smoothness: float,
        styles: Iterable[Style],
    ) -> Classes:
        """Combine a cut of the merge tree with display styles.

        Parameters
        ----------
        tree_cut
            The tuple of `ids`, `counts` and `cut_error_probabilities`.
        smoothness
            The cost of a boundary between two classes.
        styles
            Custom styles. A class that has none gets its default style.

        Returns
        -------
        Classes
            The styled classes.
        """
        ids, counts, cut_error_probabilities = tree_cut
        styles_by_id = {style.id: style for style in styles}
        class_styles = [
            styles_by_id.get(class_id) or Style.create_default(class_id) for class_id in ids
        ]
        return cls(
            ids=ids,
            names=tuple(style.name for style in class_styles),
            colours=tuple(style.colour for style in class_styles),
            background=tuple(style.background for style in class_styles),
            counts=counts,
            smoothness=smoothness,
            cut_error_probabilities=cut_error_probabilities,
        )

    @property
    def styles(self) -> tuple[Style, ...]:
        """The `Style` of each class."""
        return tuple(map(Style, self.ids, self.names, self.colours, self.background, strict=True))

    @property
    def shares(self) -> tuple[float, ...]:
        """The fraction of the training sample in each class."""
        return tuple((self.counts.sum(axis=1) / self.counts.sum()).tolist())

    @property
    def clusters(self) -> tuple[tuple[int, ...], ...]:
        """The cluster indices of each class, in descending order of weight.

        A cluster is listed under the class in which it has the largest weight. In addition, every
        class lists its own largest cluster, unless its total weight is 0.
        """
        dominant_classes = self.counts.argmax(axis=0)
        return tuple(
            tuple(
                int(cluster)
                for rank, cluster in enumerate(np.argsort(-class_counts))
                if class_counts.any() and (dominant_classes[cluster] == class_index or rank == 0)
            )
            for class_index, class_counts in enumerate(self.counts)
        )

    @property
    def dtype(self) -> np.dtype[Any]:
        """The smallest unsigned dtype that represents all class IDs."""
        return np.min_scalar_type(max(self.ids))
