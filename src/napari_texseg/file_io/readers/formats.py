"""The supported formats, and format detection. Each reader module is imported on use."""

import re
from importlib import import_module
from pathlib import Path
from typing import NamedTuple, cast

from ...core.errors import InputError
from ..channel_patterns import is_channel_pattern
from .stored import Reader

INSTALL_COMMAND = 'pip install "napari-texseg[formats]"'


class Format(NamedTuple):
    """A file format: its reader module, its suffixes, and a regex for its first bytes.

    `trusts_suffix` means that the suffix is sufficient, as some files lack the signature.
    """

    name: str
    module: str
    suffixes: str
    signature: bytes = b"(?!)"
    trusts_suffix: bool = False


_JPEG_2000_SIGNATURE = rb"\0\0\0\x0cjP  "
_HDF5_SIGNATURE = rb"(.{512})?\x89HDF\r\n"

# If several signatures match, the first format is selected unless the suffix matches another.
FORMATS = (
    Format(
        "TIFF",
        "tiff",
        ".tif .tiff .tf2 .tf8 .btf .svs .ndpi .scn .bif .qptiff .lsm .stk",
        rb"II[*+]\0|MM\0[*+]",
    ),
    Format("PNG", "pictures", ".png", rb"\x89PNG"),
    Format("JPEG", "pictures", ".jpg .jpeg", rb"\xff\xd8\xff"),
    Format("BMP", "pictures", ".bmp", rb"BM.{13}\0\0\0"),
    Format("GIF", "pictures", ".gif", rb"GIF8[79]a"),
    Format("WebP", "pictures", ".webp", rb"RIFF....WEBP"),
    Format("PGM", "pictures", ".pgm .ppm .pbm .pnm", rb"P[1-6]\s+(#|\d+\s)"),
    Format("JPEG 2000", "gdal", ".jp2 .j2k .jpx .jpf", _JPEG_2000_SIGNATURE + rb"|\xffO\xffQ"),
    Format("ERDAS or ENVI", "gdal", ".img .bil .bip .bsq", b"EHFA_HEADER_TAG", trusts_suffix=True),
    Format("OME-Zarr", "ome_zarr", ".ozx .zarr.zip", trusts_suffix=True),
    Format("CZI", "czi", ".czi", b"ZISRAWFILE"),
    Format("ND2", "nd2", ".nd2", rb"\xda\xce\xbe\x0a|" + _JPEG_2000_SIGNATURE),
    Format("LIF", "lif", ".lif .lof", rb"p\0\0\0....\*....[<L]\0"),
    Format("OIB", "olympus", ".oib .oif", trusts_suffix=True),
    Format("MRC", "mrc", ".mrc .mrcs .rec .st .ali", rb".{208}MAP[ \0][D\x11]", trusts_suffix=True),
    Format("DM3 or DM4", "gatan", ".dm3 .dm4", rb"\0\0\0(\x03.{4}|\x04.{8})\0\0\0\x01[\0\1]"),
    Format("DICOM", "dicom", ".dcm .dicom .ima", rb".{128}DICM", trusts_suffix=True),
    Format("NIfTI", "nifti", ".nii .nii.gz", trusts_suffix=True),
    Format("HDF5", "hdf5", ".h5 .hdf5", _HDF5_SIGNATURE),
    Format("Imaris", "imaris", ".ims", _HDF5_SIGNATURE),
    Format("NumPy", "npy", ".npy", rb"\x93NUMPY.{4,6}\{'descr': '.[buif]", trusts_suffix=True),
)
ZARR = next(entry for entry in FORMATS if entry.module == "ome_zarr")
SLICE_DIRECTORY = Format("a directory of slices", "slices", "")
CHANNEL_FILES = Format("one file for each channel", "channel_files", "")

ZARR_MARKERS = ("zarr.json", ".zgroup", ".zarray")

# Non-image files have these suffixes too, such as the pickles that Cellpose saves.
_AMBIGUOUS_SUFFIXES = (".npy", ".img", ".rec", ".st", ".ali", ".ima")
# These files have a TIFF signature, but the TIFF contains only a preview.
_PREVIEW_ONLY_SUFFIXES = (".vsi", ".dng", ".nef", ".cr2", ".arw")

_SIDECAR_PATTERN = re.compile(
    r"(?i).*\.(msk|ovr|aux\.xml|prj|wld|(tf|pg|jg|j2|bp|gf|tiff?|png|jpe?g)w|ome|hdr)"
    r"|.*\.oif\.files|dicomdir|thumbs\.db"
)


def detect_format(path: Path) -> Format | None:
    """Return the format of `path`, by its signature and then its suffix, or None if unknown."""
    if is_channel_pattern(path):
        return CHANNEL_FILES
    if path.is_dir():
        return ZARR if is_zarr(path) else SLICE_DIRECTORY
    suffix_format = _match_suffix(path)
    signature_formats = _match_signature(path)
    if suffix_format in signature_formats or (
        suffix_format and suffix_format.trusts_suffix and not signature_formats
    ):
        return suffix_format
    return next(iter(signature_formats), None)


def get_reader(path: Path) -> Reader:
    """Import and return the reader module for the file or directory `path`."""
    if path.is_file() and path.stat().st_size == 0:
        raise InputError("it is empty")
    if (file_format := detect_format(path)) is None:
        if suffix_format := _match_suffix(path):
            raise InputError(
                f"its suffix indicates {suffix_format.name}, but its content has an unknown format"
            )
        raise InputError(
            "its format is unknown. Save it as OME-TIFF, or as one of "
            + ", ".join(entry.name for entry in FORMATS)
        )
    try:
        return cast(Reader, import_module(f".{file_format.module}", __package__))
    except ModuleNotFoundError as error:
        raise InputError(
            f"it is a {file_format.name} file, which requires {error.name}. "
            f"Run {INSTALL_COMMAND} and try again"
        ) from None


def is_image(path: Path) -> bool:
    """Return whether the directory entry `path` is an image, by its suffix or its signature.

    Examples
    --------
    >>> from pathlib import Path
    >>> from napari_texseg.file_io.readers.formats import is_image
    >>> is_image(Path("cells.CZI")), is_image(Path("notes.txt"))
    (True, False)
    """
    if path.is_dir() or is_sidecar(path):
        return is_zarr(path)
    try:
        has_image_suffix = (
            _match_suffix(path) is not None and path.suffix.lower() not in _AMBIGUOUS_SUFFIXES
        )
        return has_image_suffix or (path.is_file() and bool(_match_signature(path)))
    except OSError:
        return False


def is_sidecar(path: Path) -> bool:
    """Return whether `path` only accompanies an image, as a world file or external mask does.

    Examples
    --------
    >>> from pathlib import Path
    >>> from napari_texseg.file_io.readers.formats import is_sidecar
    >>> is_sidecar(Path("land.tfw"))
    True
    """
    return _SIDECAR_PATTERN.fullmatch(path.name) is not None


def is_zarr(path: Path) -> bool:
    """Return whether the directory `path` is a Zarr array or group.

    Examples
    --------
    >>> from pathlib import Path
    >>> from napari_texseg.file_io.readers.formats import is_zarr
    >>> is_zarr(Path("."))
    False
    """
    return any((path / marker).is_file() for marker in ZARR_MARKERS)


def _match_suffix(path: Path) -> Format | None:
    name = path.name.lower()
    return next((entry for entry in FORMATS if name.endswith(tuple(entry.suffixes.split()))), None)


def _match_signature(path: Path) -> list[Format]:
    with path.open("rb") as file:
        header = b"" if path.suffix.lower() in _PREVIEW_ONLY_SUFFIXES else file.read(520)
    if header.startswith(b"PK") and _contains_zarr(path):
        return [ZARR]
    return [entry for entry in FORMATS if re.match(entry.signature, header, re.DOTALL)]


def _contains_zarr(path: Path) -> bool:
    import zipfile

    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith(ZARR_MARKERS) for name in archive.namelist())
