"""Read the pixel size, channel names and information bar from standard and vendor TIFF tags."""

import math
import re
from typing import Any

from tifffile import RESUNIT, TiffFile, TiffPage

from ...core.image.units import UNITS, convert_length, normalise_unit
from ..calibration import Lengths, convert_to_common_unit, convert_to_micrometres, parse_number
from .ome_xml import OmeImage

_MAX_PRINT_DPI = 2400
_PRINT_DPI = (72, 75, 96, 120, 144, 150, 180, 240, 300, 350, 600, 1200)
_ROUND_PRINT_DPI = (100, 200, 400)  # these equal real detector pitches in micrometres
_RESOLUTION_UNITS = {2: "in", 3: "cm", 4: "mm", 5: "µm"}
_TESCAN_TAG = 50431
_OLYMPUS_SIS_TAG = 33560
_GATAN_UNIT_TAG = 65003
_GATAN_SIZE_TAG = 65009


def read_pixel_size(
    tiff: TiffFile, page: TiffPage, ome: OmeImage | None
) -> tuple[dict[str, float], str | None]:
    """Return the pixel size of `page` by axis, and its unit, from the first source with a size."""
    sizes, unit = convert_to_common_unit(ome.lengths if ome else {})
    if unit is not None and not _is_print_resolution(sizes["X"], unit, _PRINT_DPI):
        return sizes, unit
    readers = (
        _read_lsm_lengths,
        _read_fei_lengths,
        _read_zeiss_lengths,
        _read_tescan_lengths,
        _read_jeol_lengths,
        _read_gatan_lengths,
        _read_olympus_lengths,
        _read_tvips_lengths,
        _read_metamorph_lengths,
        _read_aperio_lengths,
        _read_slide_lengths,
        _read_imagej_lengths,
        _read_resolution_tags,
    )
    for read_lengths in readers:
        sizes, unit = convert_to_common_unit(read_lengths(tiff, page))
        if unit is not None:
            break
    return sizes, unit


def read_channel_names(tiff: TiffFile, ome: OmeImage | None) -> list[str]:
    """Return the channel names in `ome`, or else those in the vendor metadata of `tiff`."""
    if ome is not None:
        return ome.channel_names
    if tiff.is_lsm:
        return list((tiff.lsm_metadata or {}).get("ChannelColors", {}).get("ColorNames", []))
    if tiff.is_qpi:
        pages: Any = (page.aspage() for page in tiff.series[0] if page)
        return [_find_element_text(page.description, "Name") for page in pages]
    imagej = tiff.imagej_metadata or {}
    labels = [str(label) for label in imagej.get("Labels", [])]
    names = labels[: imagej.get("channels", 0)]
    # Slice labels are channel names only if they are periodic, and not generated from file names.
    is_periodic = bool(names) and labels == names * (len(labels) // len(names))
    is_generated = any(re.search(r"^c:\d|^C\d-|\.[a-zA-Z]\w{1,3}\b|\n", name) for name in names)
    return names if is_periodic and not is_generated else []


def read_content_rows(tiff: TiffFile, page: TiffPage) -> tuple[int, int] | None:
    """Return the rows of `page` above an electron microscope's information bar, if tagged."""
    fei = tiff.fei_metadata or {}
    fei_bar_height = fei.get("PrivateFei", {}).get("DatabarHeight")
    bar_height = parse_number(fei_bar_height or _read_tescan_entry(page, "ImageStripSize"))
    height = parse_number(fei.get("Image", {}).get("ResolutionY", page.imagelength - bar_height))
    store = (tiff.sem_metadata or {}).get("dp_image_store", ("", ""))[1]
    if (scan := re.fullmatch(r"(\d+) \* (\d+)", str(store))) and int(scan[1]) == page.imagewidth:
        height = int(scan[2])
    return (0, int(height)) if 0 < height < page.imagelength else None


def _is_print_resolution(size: float, unit: str, resolutions: tuple[int, ...]) -> bool:
    """Return whether `size` in `unit` corresponds to one of the print `resolutions`, in dpi."""
    return unit in UNITS and any(
        math.isclose(convert_length(size, unit, "in") * dpi, 1, rel_tol=2e-4) for dpi in resolutions
    )


def _read_imagej_lengths(tiff: TiffFile, page: TiffPage) -> Lengths:
    metadata = tiff.imagej_metadata or {}
    unit = normalise_unit(str(metadata.get("unit", "")))
    # Micro-Manager writes "um" here, but its resolution is per centimetre, and tagged as such.
    resolution_unit = "cm" if unit in UNITS and page.resolutionunit == RESUNIT.CENTIMETER else unit
    x, y = _invert_resolution(page)
    is_unset = x == 1 and (resolution_unit == "in" or resolution_unit != unit)
    # Image editors write inches or centimetres, and converters copy that as micrometres.
    print_resolutions = {"µm": _PRINT_DPI} | dict.fromkeys(
        ("in", "cm"), _PRINT_DPI + _ROUND_PRINT_DPI
    )
    if is_unset or _is_print_resolution(
        x, resolution_unit, print_resolutions.get(resolution_unit, ())
    ):
        return {}
    lengths = {
        "Y": (convert_length(y, resolution_unit, unit), str(metadata.get("yunit", unit))),
        "X": (convert_length(x, resolution_unit, unit), unit),
    }
    # ImageJ omits the spacing of a stack if it is 1.
    if "spacing" in metadata or "slices" in metadata:
        lengths["Z"] = (
            abs(parse_number(metadata.get("spacing", 1))),
            str(metadata.get("zunit", unit)),
        )
    return lengths


def _read_lsm_lengths(tiff: TiffFile, page: TiffPage) -> Lengths:
    metadata = tiff.lsm_metadata or {}
    return {axis: convert_to_micrometres(metadata.get(f"VoxelSize{axis}")) for axis in "ZYX"}


def _read_fei_lengths(tiff: TiffFile, page: TiffPage) -> Lengths:
    metadata = tiff.fei_metadata or {}
    scan = metadata.get("Scan") or metadata.get("EScan") or metadata.get("IScan") or {}
    if not scan and "IRBeam" in metadata:  # the navigation camera records its field width
        return {
            "X": convert_to_micrometres(
                parse_number(metadata["IRBeam"].get("HFW")) / page.imagewidth
            )
        }
    return {
        "Y": convert_to_micrometres(scan.get("PixelHeight")),
        "X": convert_to_micrometres(scan.get("PixelWidth")),
    }


def _read_zeiss_lengths(tiff: TiffFile, page: TiffPage) -> Lengths:
    metadata = tiff.sem_metadata or {}
    if len(entry := metadata.get("ap_image_pixel_size", ())) == 3:
        return {"X": entry[1:]}
    # The other entries refer to an image 1024 pixels wide, regardless of the stored width.
    width_ratio = 1024 / page.imagewidth
    if len(unnamed := metadata.get("", ())) > 3 and isinstance(unnamed[3], float):
        return {"X": convert_to_micrometres(unnamed[3] * width_ratio)}
    if len(entry := metadata.get("ap_pixel_size", ())) == 3:
        return {"X": (entry[1] * width_ratio, entry[2])}
    return {}


def _read_tescan_lengths(tiff: TiffFile, page: TiffPage) -> Lengths:
    return {
        axis: convert_to_micrometres(_read_tescan_entry(page, f"PixelSize{axis}")) for axis in "YX"
    }


def _read_tescan_entry(page: TiffPage, key: str) -> str | None:
    """Return the value of `key` in the text that follows the thumbnail in Tescan's tag."""
    header = page.tags.valueof(_TESCAN_TAG)
    if not isinstance(header, bytes):
        return None
    match = re.search(rb"\b%b=([-+.\deE]+)" % key.encode(), header)
    return match[1].decode() if match else None


def _read_jeol_lengths(tiff: TiffFile, page: TiffPage) -> Lengths:
    """Divide SightX's camera pixel size, in the standard tags, by the magnification in its XML."""
    optics = _find_element_text(page.description, "ImageFormingSystem")
    unit = _RESOLUTION_UNITS.get(page.resolutionunit)
    is_tem = _find_element_text(page.description, "EosMode") == "eosTEM"
    magnification = parse_number(_find_element_text(optics, "SelectorValue"))
    if not (
        unit and is_tem and _find_element_text(optics, "ModeString") == "MAG" and magnification > 0
    ):
        return {}
    x, y = (
        float(f"{convert_length(size, unit, 'nm') / magnification:.6g}")
        for size in _invert_resolution(page)
    )
    return {"Y": (y, "nm"), "X": (x, "nm")}


def _read_gatan_lengths(tiff: TiffFile, page: TiffPage) -> Lengths:
    tags = page.tags
    return {
        axis: (tags.valueof(_GATAN_SIZE_TAG + index), unit)
        for index, axis in enumerate("XYZ")
        if isinstance(unit := tags.valueof(_GATAN_UNIT_TAG + index), str)
        and normalise_unit(unit) in UNITS
    }


def _read_olympus_lengths(tiff: TiffFile, page: TiffPage) -> Lengths:
    # Each page has its own tag. A colour rendering of the image may precede it, without one.
    metadata = page.tags.valueof(_OLYMPUS_SIS_TAG)
    if not isinstance(metadata, dict):
        return {}
    lengths = {
        axis: convert_to_micrometres(metadata.get(f"pixelsize{axis.lower()}")) for axis in "YX"
    }
    return {} if metadata.get("pixelsizex") == 1 else lengths


def _read_tvips_lengths(tiff: TiffFile, page: TiffPage) -> Lengths:
    return {axis: ((tiff.tvips_metadata or {}).get(f"PixelSize{axis}"), "nm") for axis in "YX"}


def _read_metamorph_lengths(tiff: TiffFile, page: TiffPage) -> Lengths:
    plane = (tiff.metaseries_metadata or {}).get("PlaneInfo", {})
    if plane.get("spatial-calibration-state"):
        unit = str(plane.get("spatial-calibration-units"))
        return {axis: (plane.get(f"spatial-calibration-{axis.lower()}"), unit) for axis in "YX"}
    stack = tiff.stk_metadata or {}
    unit = str(stack.get("CalibrationUnits")) if stack.get("SpatialCalibration") else ""
    return {axis: (stack.get(f"{axis}Calibration"), unit) for axis in "YX"}


def _read_aperio_lengths(tiff: TiffFile, page: TiffPage) -> Lengths:
    match = re.search(r"\|\s*MPP\s*=\s*(\d*[.,]?\d+)", page.description) if page.is_svs else None
    return {"X": (match[1], "µm")} if match else {}


def _read_slide_lengths(tiff: TiffFile, page: TiffPage) -> Lengths:
    """Read the size that tifffile parses from the metadata of Philips, Ventana and Trestle."""
    if not (tiff.is_philips or tiff.is_bif or tiff.is_trestle):
        return {}
    sizes = next((series.mpp for series in tiff.series if series.keyframe.index == page.index), ())
    return {axis: (f"{size:.9g}", "µm") for axis, size in zip("XY", sizes or (), strict=False)}


def _read_resolution_tags(tiff: TiffFile, page: TiffPage) -> Lengths:
    """Read the standard tags, which NDPI and other scanners use, ignoring print resolutions."""
    unit = _RESOLUTION_UNITS.get(page.resolutionunit)
    if unit is None or page.tags.valueof("Make") == "JEOL Ltd.":
        return {}
    x, y = (convert_length(size, unit, "µm") for size in _invert_resolution(page))
    # Bio-Formats writes 1 µm when the size is unknown.
    if convert_length(x, "µm", "in") * _MAX_PRINT_DPI > 0.999 or (x == 1 and page.is_ome):
        return {}
    return {"Y": (y, "µm"), "X": (x, "µm")}


def _invert_resolution(page: TiffPage) -> list[float]:
    return [float(f"{1 / count:.9g}") if count else 0.0 for count in page.resolution]


def _find_element_text(xml: str, name: str) -> str:
    """Return the text of element `name` in `xml`, which may contain bytes that a parser rejects."""
    match = re.search(f"<{name}>(.*?)</{name}>", xml, re.DOTALL)
    return match[1] if match else ""
