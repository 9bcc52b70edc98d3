"""Segmentation of real-world pixel data: dtypes, memory layouts, missing data and outliers."""

import numpy as np
import pytest
from scipy import ndimage

import napari_texseg as ts
from napari_texseg import synthetic
from napari_texseg.synthetic import agreement

ENCODINGS = {
    "uint16": lambda image: image.astype(np.uint16) * 257,
    "int16": lambda image: image.astype(np.int16) - 128,
    "big-endian": lambda image: image.astype(">u2"),
    "float16": lambda image: image.astype(np.float16),
    "float32": lambda image: image.astype(np.float32) / 255,
    "float64": lambda image: image.astype(np.float64),
    "times 1e-5": lambda image: image * np.float32(1e-5),
    "plus 30,000": lambda image: image.astype(np.uint16) + 30_000,
}


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("kind", ["grey", "colour"])
def test_labels_are_invariant_to_dtype_and_range(kind, encoding, request):
    scene = request.getfixturevalue(kind)
    image = ENCODINGS[encoding](scene.image)
    assert agreement(scene.model.predict(scene.image), ts.segment(image)) >= 0.99
    normalising_model = scene.model.with_exposure_matching()
    assert np.mean(normalising_model.predict(image, 3) == scene.labels) >= 0.99


def test_fixture_mosaics_are_segmented_accurately(grey, colour):
    for scene in (grey, colour):
        assert scene.model.suggested_classes == 3
        assert scene.labels.dtype == np.uint8
        assert agreement(scene.truth, scene.labels) >= 0.96


def test_segment_accepts_boolean_image(grey):
    assert agreement(grey.truth, ts.segment(grey.image > 128, 3)) >= 0.93


def test_segment_accepts_strided_and_memory_mapped_arrays(grey, tmp_path):
    np.save(tmp_path / "image.npy", grey.image)
    strided = np.asfortranarray(grey.image[::-1].repeat(2, axis=1))[::-1, ::2]
    for image in (strided, np.load(tmp_path / "image.npy", mmap_mode="r")):
        np.testing.assert_array_equal(ts.segment(image, 3), grey.labels)


@pytest.mark.parametrize("settings", [ts.Settings(), ts.Settings.paper()], ids=["default", "paper"])
def test_segment_does_not_modify_input(grey, settings):
    image = grey.image.astype(np.float32)
    image[:9, :9] = np.nan
    image[50, 50] = 1e6
    before = image.copy()
    ts.segment(image, 3, settings=settings)
    np.testing.assert_array_equal(image, before)


@pytest.mark.parametrize(
    ("channels", "axes"),
    [("ggg", "YXS"), ("ggg1", "YXS"), ("g1", "YXS"), ("gg", "YXC"), ("0g", "YXC"), ("g1g", "YXC")],
)
def test_redundant_channels_do_not_change_labels(grey, channels, axes):
    planes = {"g": grey.image, "0": 0 * grey.image, "1": 0 * grey.image + 255}
    image = np.dstack([planes[channel] for channel in channels])
    np.testing.assert_array_equal(ts.segment(image, 3, axes=axes), grey.labels)


def test_opaque_alpha_does_not_change_colour_labels(colour):
    image = np.dstack([colour.image, np.full_like(colour.truth, 255)])
    np.testing.assert_array_equal(ts.segment(image, 3), colour.labels)


@pytest.fixture(scope="module")
def hole():
    y, x = np.indices((256, 256))
    return (np.hypot(y - 100, x - 90) < 35) | ((y > 220) & (x > 170))


@pytest.fixture(scope="module")
def masked_labels(colour, hole):
    return ts.segment(colour.image, mask=~hole)


def encode_missing_pixels(image, hole, encoding):
    """Return `image` with invalid values in `hole`, and the keywords that mark them."""
    inside = hole[..., None]
    corrupted = np.where(
        inside, np.random.default_rng(0).integers(0, 256, image.shape, "u1"), image
    )
    return {
        "mask": (corrupted, {"mask": ~hole}),
        "alpha": (np.dstack([corrupted, np.uint8(255) * ~hole]), {}),
        "masked array": (np.ma.array(corrupted, mask=np.broadcast_to(inside, image.shape)), {}),
        "nan": (np.where(inside, np.float32("nan"), image), {}),
        "infinity": (np.where(inside, np.float32([np.inf, 0, -np.inf]), image), {}),
    }[encoding]


@pytest.mark.parametrize("encoding", ["mask", "alpha", "masked array", "nan", "infinity"])
def test_values_of_missing_pixels_do_not_change_labels(colour, hole, masked_labels, encoding):
    image, keywords = encode_missing_pixels(colour.image, hole, encoding)
    np.testing.assert_array_equal(ts.segment(image, **keywords), masked_labels)
    predicted = colour.model.predict(image, 3, **keywords)
    np.testing.assert_array_equal(predicted, colour.model.predict(colour.image, 3, mask=~hole))
    np.testing.assert_array_equal(predicted == 0, hole)


@pytest.mark.parametrize("kind", ["grey", "colour"])
def test_mask_boundary_creates_no_spurious_class(kind, hole, request):
    scene = request.getfixturevalue(kind)
    labels = ts.segment(scene.image, mask=~hole)
    np.testing.assert_array_equal(labels == 0, hole)
    assert labels.max() == 3
    ring = ndimage.binary_dilation(hole, iterations=6) & ~hole
    assert np.mean(synthetic.match_labels(scene.truth, labels)[ring] == scene.truth[ring]) >= 0.9


@pytest.mark.parametrize(
    ("widths", "value"),
    [(((0, 0), (0, 256)), 255), (((40, 40), (40, 40)), 0)],
    ids=["half saturated", "black frame"],
)
@pytest.mark.parametrize("kind", ["grey", "colour"])
def test_constant_region_is_one_class_and_does_not_affect_others(kind, widths, value, request):
    scene = request.getfixturevalue(kind)
    image = np.pad(scene.image, (*widths, (0, 0))[: scene.image.ndim], constant_values=value)
    truth = np.pad(scene.truth, widths, constant_values=4)
    labels = ts.segment(image)
    assert labels.max() == 4
    is_correct = synthetic.match_labels(truth, labels) == truth
    assert is_correct[truth == 4].mean() >= 0.99
    assert is_correct[truth < 4].mean() >= agreement(scene.truth, scene.labels) - 0.015


@pytest.mark.parametrize("seed", range(1, 6))
def test_hue_edge_creates_no_spurious_class(colour, seed):
    image = np.pad(colour.image, ((0, 0), (0, 256), (0, 0)), constant_values=255)
    labels = ts.segment(image, settings=ts.Settings(seed=seed))
    assert agreement(colour.truth, labels[:, :256]) > 0.99


@pytest.mark.parametrize("kind", ["grey", "colour"])
def test_hot_pixels_do_not_change_labels(kind, request):
    scene = request.getfixturevalue(kind)
    image = scene.image.astype(np.float32)
    image[*np.random.default_rng(0).integers(256, size=(2, 10))] = 255_000
    assert agreement(scene.labels, ts.segment(image)) >= 0.99
    assert np.mean(scene.model.predict(image, 3) == scene.labels) >= 0.99


def test_fourth_fluorescence_channel_is_not_treated_as_alpha(colour):
    sparse = np.zeros_like(colour.truth)
    sparse[20:90, 20:90] = synthetic.halves((70, 140))[0][:, 70:]
    labels = ts.segment(np.dstack([colour.image, sparse]), 4, axes="YXC")
    assert labels.min() == 1
    assert agreement(np.where(sparse > 0, 4, colour.truth), labels) >= 0.93


@pytest.mark.parametrize("light_falloff", [0, 0.3], ids=["even light", "falling light"])
@pytest.mark.parametrize("kind", ["noise", "lamellae", "spots", "weave", "grass", "gravel"])
def test_fit_suggests_one_class_for_single_texture(kind, light_falloff):
    shape = (256, 256)
    noise = np.random.default_rng(0).standard_normal(shape)
    field = noise if kind == "noise" else synthetic.generate_texture(kind, shape)
    assert (
        ts.fit((128 + 30 * field) * np.linspace(1, 1 - light_falloff, 256)).suggested_classes == 1
    )


@pytest.mark.parametrize("settings", [ts.Settings(), ts.Settings.paper()], ids=["default", "paper"])
@pytest.mark.parametrize("shape", [(64, 64), (64, 64, 3)])
@pytest.mark.parametrize("value", [0, 7.5])
def test_segment_gives_one_class_for_constant_image(value, shape, settings):
    assert np.all(ts.segment(np.full(shape, value), settings=settings) == 1)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.eye(5, 7), r"5 . 7.*larger"),
        (np.full((64, 64), np.nan), "valid"),
        (np.zeros((64, 64, 4), np.uint8), "valid"),
        (np.zeros((64, 64), complex), "complex.*magnitude"),
        (np.full((64, 64), "a"), "text.*array of pixels"),
        ("image.tif", "read_image"),
        (None, "not numbers"),
    ],
)
def test_segment_rejects_invalid_image_with_cause(image, message):
    with pytest.raises(ts.InputError, match=message):
        ts.segment(image)


def test_predict_error_names_maximum_class_count(grey):
    with pytest.raises(ts.InputError, match=rf"\b{grey.model.max_classes}\b"):
        grey.model.predict(grey.image, grey.model.max_classes + 1)


@pytest.mark.parametrize("function", [ts.fit, ts.segment, ts.alternatives])
@pytest.mark.parametrize("settings", [{"scale": 12}, {}, "paper"])
def test_fit_functions_reject_settings_of_another_type(grey, function, settings):
    with pytest.raises(ts.InputError, match="settings must be a Settings object"):
        function(grey.image, settings=settings)
