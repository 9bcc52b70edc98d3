"""Discover the input images among files, directories and glob patterns."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ...core.errors import InputError
from ...file_io.channel_patterns import expand_channel_pattern, is_channel_pattern
from ...file_io.images import DEFAULT_READ_OPTIONS, ReadOptions, StrPath
from ...file_io.listing import collect_images
from ...file_io.pyramid_buffer import SOFTWARE_NAME
from ...file_io.readers.formats import is_image, is_sidecar, is_zarr
from ...file_io.refs import ImageRef, get_natural_sort_key
from ...segmentation.model_file import MODEL_SUFFIX
from .filenames import (
    CONTACT_SHEET_FILENAME,
    MANIFEST_DIRECTORY,
    NON_IMAGE_SUFFIXES,
    STUDY_SUFFIX,
)
from .manifest import get_record_path
from .records import OUTPUT_RECORD

Inputs = StrPath | ImageRef | Iterable[StrPath | ImageRef]

_OUTPUT_IMAGE_PATTERN = re.compile(
    rf".*_(classes|posteriors)\.(tif|ome\.zarr)|{re.escape(CONTACT_SHEET_FILENAME)}"
)
_PNG_SIGNATURE = b"Software\0" + SOFTWARE_NAME.encode()


class FoundImages(NamedTuple):
    """The images among some inputs, and the other entries of their directories and patterns."""

    refs: list[ImageRef]
    skipped: list[Path]


def discover_images(inputs: Inputs, options: ReadOptions = DEFAULT_READ_OPTIONS) -> FoundImages:
    """Expand the files, directories and glob patterns in `inputs` into distinct images.

    A file may contain several images, and several files may form one image. A directory expands
    to its images or, if it has none, to those of its immediate subdirectories. Use a pattern such
    as ``data/**/*.tif`` to recurse. Outputs of earlier runs and ``options.mask`` are excluded.

    Examples
    --------
    >>> from PIL import Image
    >>> Image.new("L", (8, 8)).save("blank.png")
    >>> [ref.name for ref in discover_images("bl*.png").refs]
    ['blank.png']
    """
    entries = [inputs] if isinstance(inputs, str | os.PathLike | ImageRef) else list(inputs)
    image_paths: dict[Path, Path] = {}
    other_paths: list[Path] = []
    for entry in entries:
        if isinstance(entry, ImageRef):
            continue
        absolute_path = Path(os.path.abspath(Path(entry).expanduser()))  # noqa: PTH100
        entry_images, entry_others = _expand_entry(absolute_path)
        other_paths += entry_others
        for path in entry_images:
            image_paths.setdefault(path.resolve(), path)
    if isinstance(options.mask, str | os.PathLike):
        image_paths.pop(Path(options.mask).resolve(), None)
    refs = [entry for entry in entries if isinstance(entry, ImageRef)]
    refs += collect_images([path for path in image_paths.values() if not _is_output(path)], options)
    if not refs:
        raise InputError("inputs contains no image, only masks or outputs of earlier runs.")
    used_paths = {*image_paths, *(parent for path in image_paths for parent in path.parents)}
    skipped = [
        path for path in other_paths if path.resolve() not in used_paths and _is_reportable(path)
    ]
    return FoundImages(list(dict.fromkeys(refs)), list(dict.fromkeys(skipped)))


def find_image_paths(inputs: Inputs, options: ReadOptions | None = None) -> list[Path]:
    """Return the distinct paths of the images that `discover_images` finds in `inputs`.

    Examples
    --------
    >>> from PIL import Image
    >>> Image.new("L", (8, 8)).save("blank.png")
    >>> [path.name for path in find_image_paths("bl*.png")]
    ['blank.png']
    """
    refs = discover_images(inputs, options or DEFAULT_READ_OPTIONS).refs
    return list(dict.fromkeys(ref.path for ref in refs))


def _expand_entry(entry: Path) -> tuple[list[Path], list[Path]]:
    """Return the images that the file, directory or pattern `entry` matches, and the rest."""
    if is_channel_pattern(entry):
        return sorted(expand_channel_pattern(entry), key=get_natural_sort_key), []
    if entry.is_file() or is_zarr(entry):
        return [entry], []
    candidates = _list_directory(entry) if entry.is_dir() else _match_pattern(entry)
    images = []
    others = []
    for path in sorted(candidates, key=get_natural_sort_key):
        if is_image(path):
            images.append(path)
        else:
            others.append(path)
    if not images:
        problem = "contains no image" if entry.is_dir() else "is not a file, and matches no image"
        raise InputError(
            f"The input '{entry}' {problem} of a known format. "
            "To search subdirectories, use a pattern such as 'data/**/*.tif'."
        )
    return images, others


def _list_directory(directory: Path) -> list[Path]:
    """Return the visible entries of `directory`, and of its subdirectories if it has no image."""
    entries = [path for path in directory.iterdir() if not path.name.startswith(".")]
    if not any(map(is_image, entries)):
        entries += directory.glob("[!.]*/[!.]*")
    return entries


def _match_pattern(pattern: Path) -> list[Path]:
    """Return the paths that match the glob `pattern`, except the contents of Zarr stores."""
    # Brackets in the name of an existing directory are literal.
    root = next(parent for parent in pattern.parents if parent.is_dir())
    names = glob.glob(str(pattern.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    matches = [root / name for name in names]
    stores = {path for path in matches if path.is_dir() and is_zarr(path)}
    return [path for path in matches if stores.isdisjoint(path.parents)]


def _is_reportable(path: Path) -> bool:
    """Return whether the user may have intended the skipped `path` as an input."""
    if path.is_dir():
        return not (path / MANIFEST_DIRECTORY).exists()
    is_own_file = path.name.endswith((MODEL_SUFFIX, STUDY_SUFFIX, *NON_IMAGE_SUFFIXES))
    return not (is_own_file or is_sidecar(path))


def _is_output(path: Path) -> bool:
    """Return whether this package wrote `path`. A user's own file may have a matching name."""
    if is_channel_pattern(path):
        return False
    if not _OUTPUT_IMAGE_PATTERN.fullmatch(path.name):
        return path.suffix == ".png" and _PNG_SIGNATURE in _read_header(path, 128)
    # Editors drop the software signature on saving, but the manifest still lists the file.
    if get_record_path(path.parent, OUTPUT_RECORD, path.name).exists():
        return True
    metadata_path = path / ".zattrs" if path.is_dir() else path
    return SOFTWARE_NAME.encode() in _read_header(metadata_path, 2**16)


def _read_header(path: Path, byte_count: int) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(byte_count)
    except OSError:
        return b""
