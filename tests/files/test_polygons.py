"""Polygon rasterisation: the even-odd rule, points on edges and the sampling grid."""

import numpy as np
import pytest
from skimage.draw import polygon2mask

from napari_texseg.file_io.polygons import rasterise_polygon, rasterise_polygons


def make_rectangle(top, left, bottom, right):
    return np.array([(top, left), (top, right), (bottom, right), (bottom, left)])


@pytest.mark.parametrize("seed", range(10))
def test_rasterise_polygon_matches_scikit_image(seed):
    vertices = np.random.default_rng(seed).uniform(-10, 50, (3 + seed, 2))
    expected = polygon2mask((40, 30), vertices)
    np.testing.assert_array_equal(rasterise_polygon(vertices, (40, 30)), expected, strict=True)
    subsampled = rasterise_polygon(vertices, (12, 9), origin=(4, 3), step=3)
    np.testing.assert_array_equal(subsampled, expected[4::3, 3::3])


@pytest.mark.parametrize("offset", [0, 10**6])
@pytest.mark.parametrize("direction", [1, -1])
def test_rasterise_polygon_includes_only_top_and_left_edges(direction, offset):
    origin = (offset, offset)
    rectangle = make_rectangle(2, 1, 5, 7)[::direction] + offset
    expected = np.zeros((8, 8), bool)
    expected[2:5, 1:7] = True
    np.testing.assert_array_equal(rasterise_polygon(rectangle, (8, 8), origin), expected)
    triangle = np.array([(0, 0), (0, 8), (8, 8)])[::direction] + offset
    expected = np.triu(np.ones((8, 8), bool))
    np.testing.assert_array_equal(rasterise_polygon(triangle, (8, 8), origin), expected)


def test_rasterise_polygons_keeps_holes_and_draws_in_order():
    frame = [make_rectangle(0, 0, 6, 6), make_rectangle(2, 2, 4, 4)]
    polygons = [(frame, 300), ([make_rectangle(5, 0, 6, 6)], 2)]
    expected = np.full((6, 6), 300, np.uint16)
    expected[2:4, 2:4] = 0
    expected[5] = 2
    labels = rasterise_polygons(polygons, (6, 6), dtype=np.uint16)
    np.testing.assert_array_equal(labels, expected, strict=True)


def test_rasterise_polygon_accepts_degenerate_input():
    assert not rasterise_polygon(np.array([(0, 0), (3, 3)]), (4, 4)).any()
    assert rasterise_polygon(make_rectangle(0, 0, 2, 2), (0, 4)).shape == (0, 4)
