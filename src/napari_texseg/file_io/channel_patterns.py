"""Paths with a ``{channel}`` placeholder, which stand for one file for each channel."""

import glob
import re
from pathlib import Path

from ..core.errors import InputError

CHANNEL_PLACEHOLDER = "{channel}"

_WILDCARD_PATTERNS = {"**/": "(?:.*/)?", "*": "[^/]*", "?": "[^/]"}


def is_channel_pattern(path: Path) -> bool:
    """Return whether `path` contains the placeholder, and is not the name of an existing file."""
    return CHANNEL_PLACEHOLDER in str(path) and not path.exists()


def expand_channel_pattern(pattern: Path) -> list[Path]:
    """Return a path for each image that `pattern` matches, with only ``{channel}`` unresolved.

    `pattern` may contain the wildcards ``*``, ``?`` and ``**``.
    """
    if str(pattern).count(CHANNEL_PLACEHOLDER) > 1:
        raise InputError(f"The pattern '{pattern}' must contain {CHANNEL_PLACEHOLDER} only once.")
    paths = {
        Path(match.string[: match.start(1)] + CHANNEL_PLACEHOLDER + match.string[match.end(1) :])
        for match in _match_files(pattern)
    }
    if not paths:
        raise InputError(f"The pattern '{pattern}' matches no file.")
    return sorted(paths)


def find_channel_files(pattern: Path) -> dict[str, Path]:
    """Return the files that `pattern` matches, by the text that replaces its placeholder."""
    matches = _match_files(pattern)
    files = {match[1]: Path(match.string) for match in matches}
    if len(files) < len(matches):
        raise InputError("it matches several images. napari_texseg.io.collect_images lists them")
    return files


def _match_files(pattern: Path) -> list[re.Match[str]]:
    """Match `pattern` against the file system. Group 1 of each match is the channel's name."""
    prefix, _, suffix = pattern.as_posix().partition(CHANNEL_PLACEHOLDER)
    # Without this exclusion, a_{channel}.tif would also match the files of the image a_2.
    separators = "".join(re.findall(r"[\W_]$", prefix))
    channel = f"([^/{re.escape(separators)}]+)"
    regex = re.compile(_translate_wildcards(prefix) + channel + _translate_wildcards(suffix))
    # Brackets are literal, as they are common in file names.
    glob_pattern = f"{prefix.removesuffix('*')}*{suffix.removeprefix('*')}".replace("[", "[[]")
    paths = map(Path, glob.iglob(glob_pattern, recursive=True))  # noqa: PTH207
    matches = (regex.fullmatch(path.as_posix()) for path in paths if path.is_file())
    return [match for match in matches if match]


def _translate_wildcards(text: str) -> str:
    parts = re.split(r"(\*\*/|\*|\?)", text)
    return "".join(_WILDCARD_PATTERNS.get(part) or re.escape(part) for part in parts)
