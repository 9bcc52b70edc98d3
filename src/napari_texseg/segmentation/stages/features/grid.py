"""The working resolution: pixels are binned and filtered, and each cell gets a feature vector."""

from dataclasses import dataclass

from ....core.image.raster import Region

BASE_SCALE = 16.0
"""The texture scale at which the finest filter has the highest frequency that pixels resolve."""


@dataclass(frozen=True)
class Grid:
    """A grid of cells that is aligned to an image's origin.

    Lengths are in pixels of the training image's finest axis.

    Attributes
    ----------
    pitch
        The length of a pixel along each axis.
    binning
        The number of pixels that are averaged before filtering, along each axis.
    stride
        The number of binned pixels in a cell, along each axis.
    """

    pitch: tuple[float, ...]
    binning: tuple[int, ...]
    stride: tuple[int, ...]

    @classmethod
    def from_pitch(cls, pitch: tuple[float, ...], bin_size: float, cell_size: float) -> Grid:
        """Return the grid for `pitch`, with bins up to `bin_size` and cells near `cell_size`."""
        max_bin_size = min(bin_size, cell_size)
        binning = tuple(max(1, int(max_bin_size / pixel_size + 1e-3)) for pixel_size in pitch)
        stride = tuple(
            max(1, round(cell_size / (pixel_size * factor)))
            for pixel_size, factor in zip(pitch, binning, strict=True)
        )
        return cls(pitch, binning, stride)

    @property
    def cell_shape(self) -> tuple[int, ...]:
        """The number of pixels in a cell, along each axis."""
        return tuple(
            factor * stride for factor, stride in zip(self.binning, self.stride, strict=True)
        )

    @property
    def binned_pitch(self) -> tuple[float, ...]:
        """The length of a binned pixel along each axis."""
        return tuple(size * factor for size, factor in zip(self.pitch, self.binning, strict=True))

    @property
    def cell_pitch(self) -> tuple[float, ...]:
        """The length of a cell along each axis."""
        return tuple(size * count for size, count in zip(self.pitch, self.cell_shape, strict=True))

    def convert_to_cells(self, length: float) -> tuple[float, ...]:
        """Return `length` in cells, for each axis."""
        return tuple(length / cell_size for cell_size in self.cell_pitch)

    def round_to_cells(self, length: float) -> tuple[int, ...]:
        """Return `length` as the nearest positive integer number of cells, for each axis."""
        return tuple(max(1, round(cells - 1e-3)) for cells in self.convert_to_cells(length))

    def pad_region(self, region: Region, halo: tuple[int, ...], shape: tuple[int, ...]) -> Region:
        """Return `region` padded by `halo`, aligned outwards to cells, and clipped to `shape`."""
        padded = []
        for span, margin, cell, length in zip(region, halo, self.cell_shape, shape, strict=True):
            start = (span.start - margin) // cell * cell
            stop = -(-(span.stop + margin) // cell) * cell
            padded.append(slice(max(0, start), min(length, stop)))
        return tuple(padded)
