"""The names of the files in an output directory."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from ...core.errors import InputError
from ...core.fingerprints import hash_values
from ...file_io.refs import ImageRef

AREAS_FILENAME = "areas.csv"
CONTACT_SHEET_FILENAME = "contact_sheet.png"
MODEL_FILENAME = "model.texseg"
MANIFEST_DIRECTORY = ".texseg-run"
STUDY_SUFFIX = ".texstudy"

SPOT_CHECK_FILENAME = "spot_check.csv"
CONFUSION_FILENAME = "spot_check_confusion.csv"
SUMMARY_FILENAME = "summary.csv"
DIFFERENCES_FILENAME = "differences.csv"
STUDY_TABLE_FILENAMES = (
    SPOT_CHECK_FILENAME,
    CONFUSION_FILENAME,
    SUMMARY_FILENAME,
    DIFFERENCES_FILENAME,
)

LABEL_SUFFIXES = ("_classes.tif", "_classes.ome.zarr")
POSTERIOR_SUFFIXES = ("_posteriors.tif", "_posteriors.ome.zarr")
OUTLINES_SUFFIX = "_outlines.geojson"
REGIONS_SUFFIX = "_regions.csv"
OUTPUT_SUFFIXES = (*LABEL_SUFFIXES, *POSTERIOR_SUFFIXES, OUTLINES_SUFFIX, REGIONS_SUFFIX)
"""The suffixes that follow an image's stem in the names of its outputs."""
NON_IMAGE_SUFFIXES = (AREAS_FILENAME, *STUDY_TABLE_FILENAMES, OUTLINES_SUFFIX, REGIONS_SUFFIX)
"""The names or suffixes of the outputs that are not images."""

# Most file systems allow 255 bytes, and an output record has the longest name.
_MAX_STEM_BYTES = 255 - len("_posteriors.ome.zarr.json")
_STEM_HASH_LENGTH = 8


def assign_new_stems(refs: Sequence[ImageRef], used_stems: Iterable[str]) -> list[str]:
    """Return an output stem for each of `refs` that is unique and not in `used_stems`.

    A stem that collides is extended with as much of the image's path as is needed. Case is
    ignored, as it is on many file systems.
    """
    used_counts = Counter(stem.casefold() for stem in used_stems)
    candidates = [_list_candidate_stems(ref) for ref in refs]
    while True:
        counts = used_counts + Counter(stems[0].casefold() for stems in candidates)
        collisions = [stems for stems in candidates if counts[stems[0].casefold()] > 1]
        if not collisions:
            return [stems[0] for stems in candidates]
        for stems in collisions:
            if len(stems) == 1:
                raise InputError(f"Two images have the output stem '{stems[0]}'. Rename one.")
            del stems[0]


def get_relative_path(path: Path, directory: Path) -> str:
    """Return `path` relative to `directory` with forward slashes, or absolute on another drive."""
    resolved = path.parent.resolve() / path.name
    start = directory.resolve()
    try:
        relative = os.path.relpath(resolved, start)
    except ValueError:
        return path.as_posix()
    return Path(relative).as_posix()


def _list_candidate_stems(ref: ImageRef) -> list[str]:
    """Return the possible stems of `ref`, each with more of its path than the last."""
    series_suffix = "" if ref.series is None else f"_s{ref.series}"
    parts = [*ref.path.parts[1:-1], ref.path.name.replace(".", "_") + series_suffix]
    extended = ("_".join(parts[-count:]) for count in range(1, len(parts) + 1))
    return [_truncate_stem(stem) for stem in (ref.stem, *extended)]


def _truncate_stem(stem: str) -> str:
    encoded = os.fsencode(stem)
    if len(encoded) <= _MAX_STEM_BYTES:
        return stem
    prefix = encoded[: _MAX_STEM_BYTES - _STEM_HASH_LENGTH - 1].decode(errors="ignore")
    return f"{prefix}~{hash_values(stem)[:_STEM_HASH_LENGTH]}"
