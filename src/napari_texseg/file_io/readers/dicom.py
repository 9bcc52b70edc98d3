"""Read DICOM files with pydicom. The slices of a series in one directory are one volume."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.pixels.processing import apply_color_lut, apply_modality_lut
from pydicom.pixels.utils import pixel_array

from ...core.errors import InputError, convert_read_errors
from ...core.fingerprints import get_file_state
from ...core.image.raster import Region
from .stored import (
    FileArray,
    StoredImage,
    build_stored_image,
    check_file_size,
    compute_slice_spacing,
    open_cached,
)

_CENTIMETRE_CODE = 3


class _Slice(NamedTuple):
    """A single-frame file. The fields are in sort order."""

    depth: float
    instance_number: int
    path: Path


def open_image(path: Path, series: int) -> StoredImage:
    """Open the frames of `path`, sorted by position and rescaled, with NaN as padding."""
    header = _read_header(path)
    if "Rows" not in header:
        raise InputError("it is a DICOM file without pixel data, such as a report or a plan")
    if header.get("TotalPixelMatrixColumns", 0) > header.Columns:
        raise InputError("it is one level of a DICOM slide. Convert the slide to OME-TIFF")
    frame_count = int(header.get("NumberOfFrames") or 1)
    first_frame = _read_frame(path, 0)
    check_file_size(path, frame_count)  # bounds the loops over frames
    lengths, notes = _read_pixel_size(header)
    frame_indices, depths = _sort_frames(header, frame_count)
    if depths:
        spacing, spacing_notes = compute_slice_spacing(depths)
        lengths["Z"] = (spacing, "mm")
        notes += spacing_notes
    shape = (*frame_indices.shape, *first_frame.shape)
    frames = FileArray(path, shape, first_frame.dtype, partial(_read_block, frame_indices), 2)
    image = build_stored_image([frames], "TZ" + "YXS"[: first_frame.ndim], lengths)
    return image.replace_calibration(notes=notes)


def _read_pixel_size(header: Dataset) -> tuple[dict[str, tuple[object, str]], tuple[str, ...]]:
    """Return the pixel size in `header`, and a note if it is ambiguous."""
    measures = _get_functional_group(header, 0, "PixelMeasuresSequence")
    sizes = measures.get("PixelSpacing") or header.get("ImagerPixelSpacing") or ()
    # Other regions, such as Doppler spectra, have an axis in seconds.
    region_sizes = {
        (round(abs(region.PhysicalDeltaY) * 10, 9), round(abs(region.PhysicalDeltaX) * 10, 9))
        for region in header.get("SequenceOfUltrasoundRegions") or ()
        if region.get("PhysicalUnitsXDirection") == _CENTIMETRE_CODE
        and region.get("PhysicalUnitsYDirection") == _CENTIMETRE_CODE
    }
    if not sizes and len(region_sizes) > 1:
        return {}, ("Its ultrasound regions have different pixel sizes, so none was used.",)
    sizes = sizes or next(iter(region_sizes), ())
    return {axis: (size, "mm") for axis, size in zip("YX", np.ravel(sizes), strict=False)}, ()


def _sort_frames(header: Dataset, frame_count: int) -> tuple[NDArray[np.intp], list[float]]:
    """Return the frame indices by time point and slice, and the slices' depths if it is a volume.

    Frames that are stored in descending order of depth keep that order.
    """
    frames = range(frame_count)
    offsets = header.get("GridFrameOffsetVector") if frame_count > 1 else None
    depths: Any = offsets or [_compute_depth(header, frame) for frame in frames]
    depth_counts = Counter(depths)
    is_regular = len(depths) == frame_count and len(set(depth_counts.values())) == 1
    if None in depth_counts or len(depth_counts) == 1 or not is_regular:
        return np.arange(frame_count)[:, np.newaxis], []
    orientations = [
        _get_functional_group(header, frame, "PlaneOrientationSequence").get(
            "ImageOrientationPatient", []
        )
        for frame in frames
    ]
    if not np.allclose(orientations, orientations[0], atol=0.01):
        return np.arange(frame_count)[:, np.newaxis], []
    contents = [_get_functional_group(header, frame, "FrameContentSequence") for frame in frames]
    times = [content.get("TemporalPositionIndex") or 0 for content in contents]
    direction = -1 if list(depths) == sorted(depths, reverse=True) else 1
    order = np.lexsort((times, direction * np.array(depths, float)))
    return order.reshape(len(depth_counts), -1).T, sorted(depth_counts)


def group_volumes(files: Sequence[Path]) -> list[tuple[str, list[Path], list[float]]]:
    """Return the title, sorted paths and depths in mm of each parallel-slice series in `files`.

    If each depth occurs several times, the paths are those of consecutive time points.
    """
    groups: dict[tuple[Any, ...], dict[Hashable, _Slice]] = defaultdict(dict)
    for path in files:
        # A corrupt file is reported when it is read as a separate image.
        with suppress(InputError), convert_read_errors(path):
            header = _read_header(path)
            depth = _compute_depth(header, 0)
            if depth is None or header.get("NumberOfFrames", 1) != 1:
                continue
            series = (int(header.get("SeriesNumber") or 0), str(header.SeriesInstanceUID))
            orientation = np.round(np.array(header.ImageOrientationPatient, float), 2).tolist()
            member = _Slice(depth, int(header.get("InstanceNumber") or 0), path)
            group = groups[(*series, header.Rows, header.Columns, *orientation)]
            # A duplicate of a file must not invalidate its volume.
            group.setdefault((depth, header.get("SOPInstanceUID") or path), member)
    volumes = []
    for key in sorted(groups):
        members = sorted(groups[key].values())
        depth_counts = Counter(member.depth for member in members)
        if len(depth_counts) > 1 and len(set(depth_counts.values())) == 1:
            time_count = len(members) // len(depth_counts)
            paths = [
                member.path for time in range(time_count) for member in members[time::time_count]
            ]
            title = str(_read_header(paths[0]).get("SeriesDescription", ""))
            volumes.append((title, paths, list(depth_counts)))
    return volumes


def _read_header(path: Path) -> Dataset:
    return _read_header_cached(path.absolute(), get_file_state(path))


@lru_cache(maxsize=2048)
def _read_header_cached(path: Path, file_state: Hashable) -> Dataset:
    return pydicom.dcmread(path, stop_before_pixels=True, force=True)


def _get_functional_group(header: Dataset, frame: int, name: str) -> Dataset:
    """Return the functional group `name` of `frame`, or else the shared one, or else `header`."""
    per_frame_groups = header.get("PerFrameFunctionalGroupsSequence") or []
    shared_groups = header.get("SharedFunctionalGroupsSequence") or []
    groups = [*per_frame_groups[frame : frame + 1], *shared_groups]
    return next((group.get(name)[0] for group in groups if group.get(name)), header)


def _compute_depth(header: Dataset, frame: int) -> float | None:
    """Return the position of `frame` along its normal, or None if `header` lacks it."""
    position_group = _get_functional_group(header, frame, "PlanePositionSequence")
    orientation_group = _get_functional_group(header, frame, "PlaneOrientationSequence")
    position = position_group.get("ImagePositionPatient")
    orientation = orientation_group.get("ImageOrientationPatient")
    if not position or not orientation:
        return None
    normal = np.cross(*np.array(orientation, float).reshape(2, 3))
    return round(float(normal @ np.array(position, float)), 4)


def _open_file(path: Path) -> Dataset:
    dataset = pydicom.dcmread(path, force=True)
    # A file with no preamble has the standard's default transfer syntax.
    dataset.file_meta.setdefault("TransferSyntaxUID", pydicom.uid.ImplicitVRLittleEndian)
    return dataset


def _read_frame(path: Path, index: int) -> NDArray[Any]:
    dataset = open_cached(_open_file, path)
    frame = pixel_array(dataset, index=index)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        return apply_color_lut(frame, dataset)
    if frame.ndim > 2:
        return frame
    is_padding = _find_padding(frame, dataset)
    bit_count = dataset.get("BitsStored")
    if tables := dataset.get("ModalityLUTSequence"):
        frame = apply_modality_lut(frame, dataset)
        bit_count = tables[0].LUTDescriptor[2]
    if dataset.PhotometricInterpretation == "MONOCHROME1":
        # The range of the stored bits is reflected onto itself.
        frame = (2**bit_count - 1 if frame.dtype.kind == "u" else -1) - frame
    scaling = _get_functional_group(dataset, index, "PixelValueTransformationSequence")
    if not tables and scaling.get("RescaleSlope") is not None:
        intercept = scaling.get("RescaleIntercept") or 0
        frame = frame * np.float32(scaling.RescaleSlope) + np.float32(intercept)
    return frame if is_padding is None else np.where(is_padding, np.float32("nan"), frame)


def _find_padding(frame: NDArray[Any], dataset: Dataset) -> NDArray[np.bool_] | None:
    """Return where the stored values `frame` are padding, or None if `dataset` declares none."""
    prefix = {"float32": "Float", "float64": "DoubleFloat"}.get(frame.dtype.name, "")
    if (value := dataset.get(f"{prefix}PixelPaddingValue")) is None:
        return None
    limit = dataset.get(f"{prefix}PixelPaddingRangeLimit")
    # The cast corrects a negative value that was written as unsigned, such as 63536 for -2000.
    bounds = np.array([value, value if limit is None else limit]).astype(frame.dtype)
    return np.asarray((frame >= bounds.min()) & (frame <= bounds.max()))


def _read_block(
    frame_indices: NDArray[np.intp], path: Path, index: tuple[int, ...], region: Region
) -> NDArray[Any]:
    return _read_frame(path, int(frame_indices[index]))[region]
