"""Match input images to the results that an output directory already contains.

An image is identified by its location or, after a move, by its name and content. It keeps the
stem that it was first assigned, whichever images are added later.
"""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ...file_io.refs import ImageRef
from ..labelling.image_result import ImageResult
from .filenames import assign_new_stems, get_relative_path

type _MatchRule = tuple[Callable[[ImageRef], Hashable], Callable[[ImageResult], Hashable]]
"""An image and a result match if these two functions return equal values for them."""


def assign_result_stems(
    keys: Mapping[ImageRef, str], recorded: Mapping[str, ImageResult], output: Path
) -> dict[ImageRef, str]:
    """Return the output stem of each image in `keys`. `recorded` maps stems to earlier results."""
    rules: list[_MatchRule] = [
        # The image has not moved.
        (_get_location, lambda result: _get_location(result.ref)),
        # The output directory was moved together with the image.
        (
            _get_location,
            lambda result: _get_location(ImageRef(output / result.relative_path, result.series)),
        ),
        # The image was moved or copied, and its content is unchanged.
        (
            lambda ref: (_get_name(ref), keys[ref]),
            lambda result: (_get_name(result.ref), result.key),
        ),
        # The image has the name of one that no longer exists.
        (
            _get_name,
            lambda result: _get_name(result.ref) if is_input_missing(result, output) else None,
        ),
    ]
    stems: dict[ImageRef, str] = {}
    current_keys = set(keys.values())
    for identify_image, identify_result in rules:
        # Current results sort last, so that they take precedence in `candidates`.
        unassigned = sorted(
            recorded.keys() - stems.values(),
            key=lambda stem: (recorded[stem].key in current_keys, stem),
        )
        candidates = {identify_result(recorded[stem]): stem for stem in unassigned}
        for ref in keys:
            if ref not in stems and (stem := candidates.pop(identify_image(ref), None)):
                stems[ref] = stem
    new_refs = [ref for ref in keys if ref not in stems]
    return stems | dict(zip(new_refs, assign_new_stems(new_refs, recorded), strict=True))


def find_duplicate_stems(
    other_results: Mapping[str, ImageResult],
    results: Sequence[ImageResult],
    source_files: Collection[Path],
    output: Path,
) -> list[str]:
    """Return the stems in `other_results` whose image is already listed.

    `results` belong to the run's inputs, and `source_files` are all files of those inputs.
    """
    locations = {_get_location(result.ref) for result in results}
    keys = {result.key for result in results}
    duplicates = []
    for stem, other in other_results.items():
        location = _get_location(other.ref)
        path, series = location
        is_part_of_input = (path, None) in locations or (series is None and path in source_files)
        was_renamed = other.key in keys and is_input_missing(other, output)
        if location in locations or is_part_of_input or was_renamed:
            duplicates.append(stem)
        locations.add(location)
    return duplicates


def update_location(result: ImageResult, ref: ImageRef, output: Path, group: str) -> ImageResult:
    """Return `result` with the location `ref`, also relative to `output`, and with `group`."""
    return replace(
        result,
        name=ref.name,
        path=str(ref.path),
        series=ref.series,
        group=group,
        relative_path=get_relative_path(ref.path, output),
    )


def _get_location(ref: ImageRef) -> tuple[Path, int | None]:
    return ref.path.resolve(), ref.series


def _get_name(ref: ImageRef) -> tuple[str, int | None]:
    return ref.path.name, ref.series


def is_input_missing(result: ImageResult, output: Path) -> bool:
    """Return whether the input of `result` is at neither its absolute nor its relative path."""
    paths = (Path(result.path), output / (result.relative_path or result.path))
    return not any(ImageRef(path).exists() for path in paths)
