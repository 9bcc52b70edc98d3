"""Read PNG, JPEG and other general-purpose image formats with Pillow."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageSequence, UnidentifiedImageError

from ...core.errors import InputError, convert_read_errors
from ...core.fingerprints import get_file_state
from ...core.image.lazy import LazyArray
from ...core.image.raster import Region
from ..calibration import Calibration
from .sidecars import apply_sidecars
from .stored import StoredImage

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "PPM")
_PNG_BIT_DEPTH_OFFSET = 24
_PNG_COLOUR_TYPE_OFFSET = 25
_PNG_SAMPLE_COUNTS = {2: 3, 4: 2, 6: 4}  # by colour type
_MAX_CACHED_SIZE = 2**26


def open_image(path: Path, series: int) -> StoredImage:
    """Open the image in `path`. The frames of an animation are separate planes.

    The file's resolution is for printing, and is ignored. So is an EXIF rotation, as in napari.
    """
    pixels = EncodedPicture(path)
    calibration = Calibration(pixels.shape, pixels.axes, is_recoded=pixels.is_recoded)
    return apply_sidecars(StoredImage(calibration, [pixels], may_have_bar=True), path)


class EncodedPicture(LazyArray):
    """An image that is decoded completely when any region is read."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.cache_key = (self.path, get_file_state(path))
        with _open_with_pillow(path) as image, path.open("rb") as file:
            # The additional frames of a camera's JPEG are previews.
            frame_count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
            header = file.read(32)
            self.mode = _select_output_mode(image)
            # Pillow would truncate 16-bit colour to 8 bits.
            self.is_16_bit_png = image.format == "PNG" and header[_PNG_BIT_DEPTH_OFFSET] == 16
            if self.is_16_bit_png:
                frame_count = 1
                sample_count = _PNG_SAMPLE_COUNTS.get(header[_PNG_COLOUR_TYPE_OFFSET], 1)
                if "transparency" in image.info:
                    sample_count += 1
                self.is_recoded = sample_count > 1
            else:
                sample_count = Image.getmodebands(self.mode)
                self.is_recoded = self.mode != image.mode
            lengths = {"T": frame_count, "Y": image.height, "X": image.width, "S": sample_count}
        self.axes = "".join(axis for axis, length in lengths.items() if length > 1 or axis in "YX")
        dtype = np.uint16 if self.is_16_bit_png or self.mode == "I" else np.uint8
        super().__init__([lengths[axis] for axis in self.axes], dtype)

    def read_region(self, region: Region) -> NDArray[Any]:
        is_full_region = region == tuple(slice(0, length) for length in self.shape)
        with convert_read_errors(self.path):
            if is_full_region and self.size > _MAX_CACHED_SIZE:
                return self.decode()
            return _decode_cached(self)[region].copy()

    def decode(self) -> NDArray[Any]:
        """Decode all pixels."""
        if self.is_16_bit_png:
            import imagecodecs

            return imagecodecs.png_decode(self.path.read_bytes())
        with _open_with_pillow(self.path) as image:
            frames = [
                np.array(frame if frame.mode == self.mode else frame.convert(self.mode), self.dtype)
                for frame in (ImageSequence.Iterator(image) if "T" in self.axes else [image])
            ]
        return np.stack(frames) if "T" in self.axes else frames[0]

    def __hash__(self) -> int:
        return hash(self.cache_key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, EncodedPicture) and self.cache_key == other.cache_key


# The last image is cached, because it is searched for a bar and then read, possibly in tiles.
_decode_cached = lru_cache(maxsize=1)(EncodedPicture.decode)


def _open_with_pillow(path: Path) -> Image.Image:
    try:
        return Image.open(path, formats=_FORMATS)
    except UnidentifiedImageError:
        raise InputError("its header is corrupt or truncated") from None
    except Image.DecompressionBombError:
        raise InputError("it is too large to decode in memory. Save it as a tiled TIFF") from None


def _select_output_mode(image: Image.Image) -> str:
    """Return the Pillow mode to decode `image` in: grey or RGB, with alpha if it has any."""
    if image.mode == "I":  # a 16-bit PGM
        return "I"
    is_grey = image.mode in ("1", "L", "LA")
    if image.mode == "P":
        palette = np.reshape(image.getpalette() or [], (-1, 3))
        is_grey = bool((palette == palette[:, :1]).all())
    mode = "L" if is_grey else "RGB"
    return mode + "A" if image.has_transparency_data else mode
