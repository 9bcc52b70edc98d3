"""References to images on disk: a path and a series index."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from .channel_patterns import CHANNEL_PLACEHOLDER, find_channel_files, is_channel_pattern


@dataclass(frozen=True)
class ImageRef:
    """A reference to one image on disk.

    Attributes
    ----------
    path
        The image's file, the first of its files, the directory of its slices, or a pattern with
        ``{channel}`` that matches one file for each channel.
    series
        The image's index, from 0, if `path` contains several images.
    title
        The image's name in the file, such as a scene name or a well.

    Examples
    --------
    >>> from pathlib import Path
    >>> well = ts.io.ImageRef(Path("plate.ome.zarr"), 2, "B/3")
    >>> well.name, well.stem
    ('plate.ome.zarr [2 B/3]', 'plate_s2')
    """

    path: Path
    series: int | None = None
    title: str = field(default="", compare=False)

    @property
    def name(self) -> str:
        """The display name, used in tables and lists."""
        if self.series is None:
            return self.path.name
        series_name = f"{self.series} {self.title}".strip()
        return f"{self.path.name} [{series_name}]"

    @property
    def stem(self) -> str:
        """The prefix of the names of the image's output files."""
        stem = re.sub(r"(?i)(?<=.)(\.ome|\.nii)?(\.zarr)?\.[a-z][a-z0-9]*$", "", self.path.name)
        if CHANNEL_PLACEHOLDER in stem:
            stem = re.sub(r"[-_. ]?\{channel\}", "", stem).strip("-_. ") or self.path.parent.name
        return stem if self.series is None else f"{stem}_s{self.series}"

    def list_paths(self) -> list[Path]:
        """List the paths that `path` stands for.

        Returns
        -------
        list of Path
            The files that `path` matches if it is a channel pattern, or else only `path`.
        """
        files = find_channel_files(self.path) if is_channel_pattern(self.path) else {}
        return sorted(files.values()) or [self.path]

    def exists(self) -> bool:
        """Check that the image is on disk.

        Returns
        -------
        bool
            Whether `path` exists, or is a channel pattern that matches a file.
        """
        return self.list_paths()[0].exists()


def get_natural_sort_key(path: Path | str) -> tuple[list[str | int], str]:
    """Return a case-insensitive sort key for `path` that orders numbers by value: 2 before 10.

    Examples
    --------
    >>> from napari_texseg.file_io.refs import get_natural_sort_key
    >>> sorted(["b10", "B2"], key=get_natural_sort_key)
    ['B2', 'b10']
    """
    parts = re.split(r"([0-9]+)", str(path).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(path)
