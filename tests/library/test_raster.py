"""Validation of `Raster` metadata, and reading of regions."""

import pickle

import dask.array as da
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

from napari_texseg import InputError, Raster

LENGTHS = {"T": 2, "Z": 3, "Y": 5, "X": 6, "C": 4}


@given(st.permutations("TZYXC"), st.sampled_from([np.asarray, da.from_array, zarr.array]))
def test_read_region_is_independent_of_axis_order(order, container):
    ordered = np.random.default_rng(0).random([LENGTHS[axis] for axis in "TCZYX"])
    expected_valid = ordered[:, 0] > 0.3
    axes = "".join(order)
    label_axes = axes.replace("C", "")
    mask = container(np.einsum(f"TZYX->{label_axes}", expected_valid))
    spacing = [LENGTHS[axis] for axis in axes if axis in "ZYX"]
    raster = Raster.of(container(np.einsum(f"TCZYX->{axes}", ordered)), axes, spacing, mask)

    region = np.s_[1:3, 0:4, 2:6]
    pixels, valid = raster.read_region(1, region, channels=[3, 1])
    np.testing.assert_array_equal(pixels, ordered[1, [3, 1], *region])
    np.testing.assert_array_equal(valid, expected_valid[1, *region])
    assert raster.shape == raster.spacing == (3, 5, 6)
    np.testing.assert_array_equal(raster.to_planes(mask), expected_valid)
    np.testing.assert_array_equal(raster.to_label_shape(expected_valid[None])[0], mask)


@pytest.mark.parametrize(
    ("shape", "axes", "label_shape"),
    [
        ((8, 9), "YX", (8, 9)),
        ((8, 9, 3), "YXS", (8, 9)),
        ((8, 4), "YX", (8, 4)),
        ((1, 1, 8, 9), "TTYX", (1, 1, 8, 9)),
        ((1, 8, 9, 4), "TYXS", (1, 8, 9)),
    ],
)
def test_raster_infers_unambiguous_axes(shape, axes, label_shape):
    raster = Raster.of(np.zeros(shape))
    assert (raster.axes, raster.label_shape) == (axes, label_shape)


def test_plane_index_is_row_major_over_t_axes():
    data = np.arange(6).reshape(2, 1, 3, 1) * np.ones((4, 1, 5))
    raster = Raster.of(data, "TYTX")
    assert [raster.read_region(plane, raster.full_region)[0].max() for plane in range(6)] == list(
        range(6)
    )
    assert raster.to_planes(data)[:, 0, 0].tolist() == list(range(6))


@pytest.mark.parametrize("spacing", [(9, 2, 3), (2, 3)])
def test_raster_treats_single_z_slice_as_2d(spacing):
    raster = Raster.of(np.zeros((1, 8, 9)), "ZYX", spacing, mask=np.ones((8, 9)))
    assert (raster.shape, raster.spacing, raster.label_shape) == ((8, 9), (2, 3), (1, 8, 9))


def test_read_region_marks_nonfinite_transparent_and_masked_pixels_invalid():
    data = np.ma.array(np.ones((2, 4, 4)))
    data[0, 0, 1] = np.nan
    data[0, 1, 2] = np.inf
    data[0, 2, 3] = 0
    data[0, 3, 0] = np.ma.masked
    raster = Raster.of(data, mask=[[1, 1, 1, 1], [0, np.nan, 7, 1]])
    pixels, valid = raster.read_region(0, raster.full_region)
    assert pixels.shape == (3, 2, 4)
    assert valid.tolist() == [[False] * 4, [False, False, True, True]]


def test_read_region_ignores_nan_in_unselected_channel():
    data = np.ones((3, 4, 4))
    data[1] = np.nan
    raster = Raster.of(data, "CYX")
    assert raster.read_region(0, raster.full_region, [0, 2])[1] is None


def test_read_region_returns_view():
    data = np.zeros((8, 9, 3), np.uint16)
    assert np.shares_memory(Raster.of(data).read_region(0, np.s_[2:5, 1:4])[0], data)


def test_raster_of_raster_inherits_metadata():
    raster = Raster.of(np.zeros((2, 8, 9)), "TYX", (2, 3), unit="nm")
    assert Raster.of(raster) is raster
    masked = pickle.loads(pickle.dumps(Raster.of(raster, mask=np.eye(8, 9))))
    assert (masked.axes, masked.spacing, masked.unit) == ("TYX", (2, 3), "nm")
    assert masked.read_region(1, masked.full_region)[1].sum() == 8


@pytest.mark.parametrize(
    ("shape", "metadata", "message"),
    [
        ((9,), {}, "height and a width"),
        ((0, 9), {}, "empty"),
        ((8, 9), {"axes": "ZYX"}, "one letter for each"),
        ((2, 8, 9), {"axes": "QYX"}, "Q is not an axis"),
        ((2, 8, 9), {"axes": "YYX"}, "only T may repeat"),
        ((8, 9, 5), {"axes": "YXS"}, "use C"),
        ((2, 8, 9, 3), {"axes": "CYXS"}, "cannot be combined"),
        ((513, 8, 9), {"axes": "CYX"}, "limit is 512"),
        ((8, 9), {"spacing": (1, 1, 1)}, "each of Y, X"),
        ((8, 9), {"spacing": (1, 0)}, "positive"),
        ((8, 9), {"spacing": (1, np.nan)}, "positive"),
        ((8, 9), {"spacing": "fine"}, "numbers"),
        ((8, 9), {"mask": np.ones((9, 8))}, r"shape \(8, 9\)"),
    ],
)
def test_raster_rejects_invalid_metadata(shape, metadata, message):
    with pytest.raises(InputError, match=message):
        Raster.of(np.zeros(shape), **metadata)
