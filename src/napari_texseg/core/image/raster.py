"""The validated input type: pixels with their axes, spacing and mask."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, Self, cast

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from .axes import get_axis_length, infer_axes, validate_axes
from .units import normalise_unit

type Region = tuple[slice, ...]
"""One slice for each spatial axis, with an explicit start and stop."""

type Pixels = tuple[NDArray[Any], NDArray[np.bool_] | None]
"""Values of shape ``(channels, *region)``, and their validity mask or None if all are valid."""

MAX_CHANNELS = 512


class Array(Protocol):
    """A NumPy, masked or memory-mapped array, or a chunked array such as dask's or zarr's."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def ndim(self) -> int: ...
    def __getitem__(self, key: Any, /) -> Any: ...
    # zarr declares a return type of its own.
    def __array__(self) -> Any: ...


class _ReshapeableArray(Array, Protocol):
    """A NumPy or dask array. zarr arrays and `LazyArray` lack these methods."""

    def reshape(self, shape: Sequence[int], /) -> Self: ...
    def transpose(self, axes: Sequence[int], /) -> Self: ...


@dataclass(frozen=True, eq=False)
class Raster:
    """An image as a sequence of planes, each with channels over two or three spatial axes.

    Create one with `Raster.of`. The pixels are never copied, modified or loaded all at once.

    Attributes
    ----------
    data
        The input array.
    axes
        One letter of ``TZYXCS`` for each axis of `data`.
    spacing
        The pixel size along each axis of `shape`, or None if it is unknown.
    mask
        Non-zero at valid pixels, or None.
    unit
        The unit of `spacing`, or None.
    channel_names
        A name for each channel, or None. A model matches its channels by name.
    keep_overlays
        Whether burnt-in scale bars and no-data values such as -9999 are analysed as data.

    Examples
    --------
    >>> stack = ts.Raster.of(np.zeros((5, 2, 32, 48)), "TCYX", spacing=(0.5, 0.5), unit="um")
    >>> stack.n_planes, stack.n_channels, stack.shape, stack.unit
    (5, 2, (32, 48), 'µm')
    """

    data: Array
    axes: str
    spacing: tuple[float, ...] | None = None
    mask: Array | None = None
    unit: str | None = None
    channel_names: tuple[str, ...] | None = None
    keep_overlays: bool = False
    overlay_cache: dict[tuple[Any, ...], Any] = field(default_factory=dict, init=False, repr=False)
    """The memoised results of `find_overlays`, by plane and channels."""

    @classmethod
    def of(
        cls,
        image: Array | Raster,
        axes: str | None = None,
        spacing: Sequence[float] | None = None,
        mask: Array | None = None,
        unit: str | None = None,
        channel_names: Sequence[str] | None = None,
        *,
        keep_overlays: bool | None = None,
    ) -> Raster:
        """Validate an image and its metadata.

        Parameters
        ----------
        image
            An array, or a `Raster`, whose metadata are the defaults of the other parameters.
        axes
            One letter of ``TZYXCS`` for each axis. Only T may repeat. By default, axes of length
            one are ignored; then two axes are YX, and three that end in 3 or 4 are YXS.
        spacing
            The pixel size along each spatial axis, in the order of `axes`.
        mask
            Non-zero at valid pixels. It has the shape of the labels, or of one plane.
        unit
            The unit of `spacing`, such as ``"µm"``.
        channel_names
            A name for each channel.
        keep_overlays
            Whether to analyse burnt-in scale bars and no-data values such as -9999 as data. By
            default they get label 0.

        Returns
        -------
        Raster
            The validated image. This is `image` itself if that is a `Raster` and no other
            argument is given.

        Raises
        ------
        InputError
            If `image` is empty or not numeric, or another argument does not match it.
        """
        resolved_spacing = None
        if isinstance(image, Raster):
            overrides = (axes, spacing, mask, unit, channel_names, keep_overlays)
            if all(value is None for value in overrides):
                return image
            if keep_overlays is None:
                keep_overlays = image.keep_overlays
            resolved_spacing = image.spacing
            if channel_names is None and axes in (None, image.axes):
                channel_names = image.channel_names
            if mask is None:
                mask = image.mask
            axes = axes or image.axes
            unit = unit or image.unit
            image = image.data
        data = _validate_numeric_array(image, "image")
        axes = infer_axes(data.shape) if axes is None else validate_axes(axes, data.shape)
        raster = cls(data, axes)
        if raster.n_channels > MAX_CHANNELS:
            raise InputError(
                f"image has {raster.n_channels} channels, and the limit is {MAX_CHANNELS}. "
                f"Check that axes is {axes!r}, or bin or slice the channels first."
            )
        if spacing is not None:
            resolved_spacing = raster._validate_spacing(spacing)
        elif resolved_spacing is not None and len(resolved_spacing) != len(raster.shape):
            raise InputError(
                f"The spacing {resolved_spacing} of image does not match axes {axes!r}. "
                f"Pass spacing with {len(raster.shape)} values."
            )
        if mask is not None:
            mask = raster._validate_mask(mask)
        names = None if channel_names is None else raster._validate_channel_names(channel_names)
        if unit:
            unit = normalise_unit(unit)
        return cls(data, axes, resolved_spacing, mask, unit, names, bool(keep_overlays))

    @property
    def spatial_axes(self) -> str:
        """``"ZYX"`` for a volume, else ``"YX"``."""
        return "ZYX" if self._get_axis_length("Z") > 1 else "YX"

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one plane, in the order of `spatial_axes`."""
        return tuple(self._get_axis_length(axis) for axis in self.spatial_axes)

    @property
    def full_region(self) -> Region:
        """The region that covers one plane."""
        return tuple(slice(0, length) for length in self.shape)

    @property
    def n_planes(self) -> int:
        """The number of separate planes or volumes."""
        return self._get_axis_length("T")

    @property
    def n_channels(self) -> int:
        """The number of channels, excluding alpha."""
        return self._get_axis_length("C") * (self._get_axis_length("S") - self._has_alpha)

    @property
    def is_colour(self) -> bool:
        """Whether the channels are red, green and blue."""
        return self._get_axis_length("S") >= 3

    @property
    def is_lazy(self) -> bool:
        """Whether the pixels are read on demand, as from dask or zarr."""
        return is_lazy(self.data)

    @property
    def label_axes(self) -> str:
        """The axes of the labels, which are the image's without C and S."""
        return self.axes.replace("C", "").replace("S", "")

    @property
    def label_shape(self) -> tuple[int, ...]:
        """The shape of the labels, which is the image's without C and S."""
        return self._get_axis_lengths("TZYX")

    def read_region(
        self, plane: int, region: Region, channels: Sequence[int] | None = None
    ) -> Pixels:
        """Read a region of one plane.

        Parameters
        ----------
        plane
            The flat plane index.
        region
            One slice for each of `spatial_axes`.
        channels
            The channel indices to read. Default: all.

        Returns
        -------
        pixels : numpy.ndarray
            The values, of shape ``(channels, *region)``, in the image's dtype. It may be a view
            of the input, so do not write to it.
        valid : numpy.ndarray or None
            False where a pixel is masked, transparent or not finite. None if all are valid.
        """
        channels = self._validate_channels(channels)
        first_channel = min(channels)
        channel_stop = self._get_axis_length("S") if self._has_alpha else max(channels) + 1
        channel_slice = slice(first_channel, channel_stop)
        block = self._read_block(self.data, self.axes, plane, region, channel_slice)
        offsets = [channel - first_channel for channel in channels]
        is_contiguous = offsets == list(range(len(offsets)))
        pixels = block[: len(offsets)] if is_contiguous else block[offsets]

        valid_masks = []
        if np.ma.is_masked(pixels):
            valid_masks.append(~np.ma.getmaskarray(pixels).any(axis=0))
        pixels = _convert_to_kernel_dtype(np.asarray(pixels))
        if pixels.dtype.kind == "f":
            is_finite = np.isfinite(pixels)
            if not is_finite.all():
                valid_masks.append(is_finite.all(axis=0))
        if self._has_alpha:
            valid_masks.append(np.asarray(block[-1]) > 0)
        if self.mask is not None:
            valid_masks.append(self.read_mask(plane, region))
        if all(valid.all() for valid in valid_masks):
            return pixels, None
        return pixels, np.logical_and.reduce(valid_masks)

    def read_mask(self, plane: int, region: Region) -> NDArray[np.bool_]:
        """Read a region of `mask`, which must not be None.

        Parameters
        ----------
        plane
            The flat plane index.
        region
            One slice for each of `spatial_axes`.

        Returns
        -------
        numpy.ndarray
            True where the mask is neither zero, NaN nor masked.
        """
        assert self.mask is not None
        mask_axes = self._find_mask_axes(self.mask)
        assert mask_axes is not None
        values = self._read_block(self.mask, mask_axes, plane, region)[0]
        is_not_nan = values == values
        return np.asarray(np.ma.filled((values != 0) & is_not_nan, False))

    def read_labels(self, labels: Array, plane: int, region: Region) -> NDArray[Any]:
        """Read a region of one plane of a label array.

        Parameters
        ----------
        labels
            An in-memory or lazy array of shape `label_shape`.
        plane
            The flat plane index.
        region
            One slice for each of `spatial_axes`.

        Returns
        -------
        numpy.ndarray
            The values, with axes in the order of `spatial_axes`.
        """
        self._check_label_shape(labels)
        return np.asarray(self._read_block(labels, self.label_axes, plane, region)[0])

    def unravel_plane_index(self, plane: int) -> tuple[int, ...]:
        """Convert a flat plane index to coordinates.

        Parameters
        ----------
        plane
            The flat plane index, from 0 to ``n_planes - 1``.

        Returns
        -------
        tuple of int
            The index along each T axis.
        """
        if not 0 <= plane < self.n_planes:
            raise InputError(f"plane must be from 0 to {self.n_planes - 1}, but it is {plane}.")
        plane_shape = self._get_axis_lengths("T")
        if not plane_shape:
            return ()
        return tuple(map(int, np.unravel_index(plane, plane_shape)))

    def to_label_shape[Stack: Array](self, stack: Stack) -> Stack:
        """Rearrange a stack of planes into the axis order of the labels.

        Parameters
        ----------
        stack
            A NumPy or dask array of shape ``(..., n_planes, *shape)``.

        Returns
        -------
        Array
            An array of the same type, of shape ``(..., *label_shape)``.
        """
        leading_ndim = stack.ndim - len(self.shape) - 1
        order = self._get_plane_axis_order()
        ordered_shape = [self.label_shape[axis] for axis in order]
        reshaped = cast(_ReshapeableArray, stack).reshape(
            (*stack.shape[:leading_ndim], *ordered_shape)
        )
        inverse_order = [leading_ndim + order.index(axis) for axis in range(len(order))]
        return cast(Stack, reshaped.transpose((*range(leading_ndim), *inverse_order)))

    def to_planes(self, array: Array) -> Array:
        """Rearrange an array with the axes of the labels into a stack of planes.

        Parameters
        ----------
        array
            An array of shape `label_shape`, such as labels or hints.

        Returns
        -------
        Array
            An array of shape ``(n_planes, *shape)``. It is lazy if `array` is.
        """
        array = _validate_numeric_array(array, "labels or hints")
        self._check_label_shape(array)
        if not hasattr(array, "transpose"):
            import dask.array

            array = dask.array.from_array(array, name=False)
        transposed = cast(_ReshapeableArray, array).transpose(self._get_plane_axis_order())
        return transposed.reshape((self.n_planes, *self.shape))

    def to_plane_positions(self, index: Sequence[NDArray[Any]]) -> tuple[NDArray[Any], ...]:
        """Convert coordinates in the labels to coordinates in the stack of planes.

        Parameters
        ----------
        index
            One index array for each of `label_axes`.

        Returns
        -------
        tuple of numpy.ndarray
            The flat plane indices, followed by one index array for each of `spatial_axes`.
        """
        order = self._get_plane_axis_order()
        ordered_shape = [self.label_shape[axis] for axis in order]
        flat_indices = np.ravel_multi_index([index[axis] for axis in order], ordered_shape)
        return np.unravel_index(flat_indices, (self.n_planes, *self.shape))

    def get_label_position(self, plane: int, pixel: Sequence[int]) -> tuple[int, ...]:
        """Convert a pixel of one plane to coordinates in the labels.

        Parameters
        ----------
        plane
            The flat plane index.
        pixel
            One index for each of `spatial_axes`.

        Returns
        -------
        tuple of int
            One index for each of `label_axes`.
        """
        plane_coordinates = iter(self.unravel_plane_index(plane))
        spatial_coordinates = dict(zip(self.spatial_axes, pixel, strict=True))
        return tuple(
            next(plane_coordinates) if axis == "T" else spatial_coordinates.get(axis, 0)
            for axis in self.label_axes
        )

    @property
    def _has_alpha(self) -> bool:
        return self._get_axis_length("S") in (2, 4)

    def _get_axis_length(self, letter: str) -> int:
        return get_axis_length(letter, self.axes, self.data.shape)

    def _get_axis_lengths(self, letters: str) -> tuple[int, ...]:
        """Return the lengths of the axes whose letter is in `letters`, in the order of `axes`."""
        sizes = zip(self.axes, self.data.shape, strict=True)
        return tuple(length for axis, length in sizes if axis in letters)

    def _get_plane_axis_order(self) -> list[int]:
        """Return the permutation that sorts `label_axes` into the order TZYX."""
        letters = self.label_axes
        return sorted(range(len(letters)), key=lambda axis: "TZYX".index(letters[axis]))

    def _find_mask_axes(self, mask: Array) -> str | None:
        """Return the axes of `mask`, which may omit T, or None if its shape does not match."""
        for letters in ("TZYX", "ZYX", self.spatial_axes):
            if self._get_axis_lengths(letters) == tuple(mask.shape):
                return "".join(axis for axis in self.axes if axis in letters)
        return None

    def _read_block(
        self,
        array: Array,
        axes: str,
        plane: int,
        region: Region,
        channel_slice: slice | None = None,
    ) -> NDArray[Any]:
        """Read ``(channels, *region)`` of `plane` from `array`, whose `axes` subset the image's."""
        plane_coordinates = iter(self.unravel_plane_index(plane))
        slices = dict(zip(self.spatial_axes, region, strict=True))
        if channel_slice is not None:
            channel_axis = "S" if self._get_axis_length("S") > 1 else "C"
            slices = {channel_axis: channel_slice} | slices
        key = tuple(
            next(plane_coordinates) if axis == "T" else slices.get(axis, 0) for axis in axes
        )
        selection = array[key]
        if hasattr(selection, "compute"):
            # Reads happen inside dask tasks, which must not wait on the scheduler that runs them.
            selection = selection.compute(scheduler="synchronous")
        block_axes = [axis for axis in axes if axis in slices]
        block: NDArray[Any] = np.asanyarray(selection)
        block = block.transpose([block_axes.index(axis) for axis in slices if axis in block_axes])
        return block if block.ndim > len(region) else block[np.newaxis]

    def _validate_channels(self, channels: Sequence[int] | None) -> Sequence[int]:
        if channels is None:
            return range(self.n_channels)
        if len(channels) == 0 or not all(0 <= channel < self.n_channels for channel in channels):
            raise InputError(
                f"channels must contain at least one index, each from 0 to {self.n_channels - 1}, "
                f"but it is {list(channels)}. The image has {self.n_channels} channel(s)."
            )
        return channels

    def _validate_channel_names(self, channel_names: Sequence[str]) -> tuple[str, ...]:
        names = tuple(map(str, channel_names))
        if len(names) != self.n_channels:
            raise InputError(
                f"channel_names must have one name for each channel, but there are {len(names)} "
                f"channel names for {self.n_channels} channel(s)."
            )
        return names

    def _validate_spacing(self, spacing: Sequence[float]) -> tuple[float, ...]:
        """Return `spacing`, which is in the order of `axes`, in the order of `spatial_axes`."""
        letters = [axis for axis in self.axes if axis in "ZYX"]
        requirement = f"spacing must have one positive pixel size for each of {', '.join(letters)}"
        try:
            sizes = np.asarray(spacing, dtype=float)
        except TypeError, ValueError:
            raise InputError(
                f"{requirement}, but {spacing!r} is not a sequence of numbers."
            ) from None
        if sizes.shape == (len(self.shape),):
            letters = [axis for axis in letters if axis in self.spatial_axes]
        if sizes.shape != (len(letters),) or not np.all(np.isfinite(sizes) & (sizes > 0)):
            raise InputError(f"{requirement}, but it is {spacing!r}.")
        return tuple(float(sizes[letters.index(axis)]) for axis in self.spatial_axes)

    def _validate_mask(self, mask: Array) -> Array:
        mask = _validate_numeric_array(mask, "mask")
        if self._find_mask_axes(mask) is None:
            raise InputError(
                f"The mask has shape {mask.shape}, but it must have shape {self.label_shape} "
                "or the shape of a single plane."
            )
        return mask

    def _check_label_shape(self, array: Array) -> None:
        if tuple(array.shape) != self.label_shape:
            raise InputError(
                f"The labels or hints have shape {array.shape}, but they must have shape "
                f"{self.label_shape}, which is the image's shape without the channel axes."
            )


def is_lazy(array: object) -> bool:
    """Return whether `array` is a non-NumPy array, which is read on demand by slicing."""
    has_dtype = isinstance(getattr(array, "dtype", None), np.dtype)
    return has_dtype and not isinstance(array, np.ndarray | np.generic)


def _validate_numeric_array(array: Array, name: str) -> Array:
    """Return `array` as a non-empty array of real numbers. Errors refer to it as `name`."""
    if hasattr(array, "dims") and hasattr(array, "data"):  # xarray wraps a NumPy or a lazy array.
        array = array.data
    if not is_lazy(array) and not isinstance(array, np.ma.MaskedArray):
        array = np.asarray(array)
    if array.dtype.kind == "c":
        raise InputError(
            f"{name} must contain real numbers, but its dtype is {array.dtype}. "
            "For complex values, pass their magnitude, np.abs(...)."
        )
    if array.dtype.kind not in "buif":
        raise InputError(
            f"{name} must be numeric, but it contains text or objects ({array.dtype}), not "
            "numbers. Pass an array of pixels; napari_texseg.io.read_image reads one from a file."
        )
    if not all(length > 0 for length in array.shape):
        raise InputError(
            f"{name} must not be empty, but its shape is {array.shape}. Check how it was cropped."
        )
    return array


def _convert_to_kernel_dtype(pixels: NDArray[Any]) -> NDArray[Any]:
    """Convert `pixels` to a native-endian dtype that the compiled kernels accept."""
    if pixels.dtype.kind == "b":
        return pixels.astype(np.uint8)
    if pixels.dtype.kind == "f":
        return pixels.astype(np.float32 if pixels.itemsize <= 4 else np.float64, copy=False)
    return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
