"""Inputs that could give wrong measurements or exhaust memory under the default settings."""

import io
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy import ndimage
from skimage.transform import downscale_local_mean

import napari_texseg as ts
from napari_texseg import synthetic
from napari_texseg.synthetic import agreement

Y, X = np.indices((192, 192))
TEXTURE_GENERATORS = {
    "in proportion": lambda level, seed: level * (1 + 0.12 * generate_noise(seed)),
    "blurred": lambda level, seed: (
        level * (1 + 0.6 * ndimage.gaussian_filter(generate_noise(seed), 1.5))
    ),
    "added": lambda level, seed: level + 60 * generate_noise(seed),
    "spots": lambda level, seed: (
        level * (1 + 0.12 * synthetic.generate_texture("spots", X.shape, seed))
    ),
}


def generate_noise(seed):
    return np.random.default_rng(seed).normal(size=X.shape)


def run_python(code, **environment):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    process = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.mark.parametrize("generate_image", TEXTURE_GENERATORS.values(), ids=TEXTURE_GENERATORS)
def test_uniformly_bright_image_keeps_bright_class(generate_image):
    layouts = [X < 77, Y >= 115, X >= 115]
    images = [
        generate_image(np.where(bright, 1200, 400), seed) for seed, bright in enumerate(layouts)
    ]
    model = ts.fit(images, settings=ts.Settings(match_exposure=True))
    bright = np.median(model.predict(images[0], 2)[layouts[0]])
    for level in (900, 1200, 1600):
        assert np.all(model.predict(image := generate_image(level, 9), 2) == bright)
        assert not model.exposure(image)
    assert not np.any(model.predict(generate_image(400, 9), 2) == bright)
    halves = generate_image(np.where(X < 96, 1200, 400), 9)
    assert np.mean((model.predict(halves / 2, 2) == bright) == (X < 96)) > 0.98
    drifted = 2 * images[0] + 100
    assert np.mean((model.predict(drifted, 2) == bright) == layouts[0]) > 0.98
    exposure = model.exposure(drifted)
    assert exposure.is_large
    assert exposure.gain[0] * 800 + exposure.offset[0] == pytest.approx(1700, rel=0.03)


@pytest.mark.parametrize("generate_image", TEXTURE_GENERATORS.values(), ids=TEXTURE_GENERATORS)
def test_fit_separates_images_that_differ_only_in_intensity(generate_image):
    images = [generate_image(level, seed) for seed, level in enumerate([400] * 3 + [800] * 3)]
    model = ts.fit(images, settings=ts.Settings(match_exposure=True))
    labels = np.stack([model.predict(image, 2) for image in images])
    assert (
        agreement(np.broadcast_to(np.repeat([1, 2], 3)[:, None, None], labels.shape), labels) > 0.99
    )
    assert model.suggested_classes >= 2


@pytest.mark.parametrize("generate_image", TEXTURE_GENERATORS.values(), ids=TEXTURE_GENERATORS)
def test_brighter_objects_on_same_background_need_no_large_correction(generate_image):
    cells = [ndimage.gaussian_filter(generate_noise(seed), 12) > 0.008 for seed in range(6)]
    levels = [np.where(inside, 500 * (1 + seed // 3), 100) for seed, inside in enumerate(cells)]
    images = [generate_image(level, seed) for seed, level in enumerate(levels)]
    model = ts.fit(images, settings=ts.Settings(match_exposure=True))
    assert not any(model.exposure(image).is_large for image in images)
    control, treated = (np.median(model.predict(images[i], 3)[cells[i]]) for i in (0, 5))
    assert control != treated


def test_exposure_recovers_offsets_between_two_phase_micrographs():
    offsets = (0, 60, 20, 35)
    particles = [ndimage.gaussian_filter(generate_noise(seed), 5) > 0.01 for seed in range(4)]
    images = [
        100 + offset + 25 * inside + 4 * generate_noise(9 + offset)
        for offset, inside in zip(offsets, particles, strict=True)
    ]
    model = ts.fit(images, settings=ts.Settings(match_exposure=True))
    fitted = model.predictor.clusters.extractor.normalisation
    centres = [model.exposure(image).adapt_normalisation(fitted).centre[0] for image in images]
    assert np.subtract(centres, centres[0]) == pytest.approx(offsets, abs=4)


def test_predict_matches_channels_by_name(colour, tmp_path):
    def create_named_raster(order, names):
        return ts.Raster.of(colour.image[..., order], "YXC", channel_names=names)

    ts.fit(image := create_named_raster([0, 1, 2], ["DAPI", "GFP", "Cy5"])).save(tmp_path / "m")
    model = ts.load(tmp_path / "m")
    for other in (
        create_named_raster([2, 0, 1], ["cy5", "DAPI", "GFP "]),
        create_named_raster([1, 1, 2, 0], ["?", "GFP", "Cy5", "DAPI"]),
    ):
        np.testing.assert_array_equal(model.predict(other, 3), model.predict(image, 3))
        assert agreement(colour.truth, ts.fit([image, other]).predict(other, 3)) > 0.9
    for names in (["DAPI", "GFP", "RFP"], ["DAPI", "GFP", "GFP"]):
        with pytest.raises(ts.InputError, match=r"Cy5.*but this image has.*DAPI"):
            model.predict(create_named_raster([0, 1, 2], names))
    with pytest.raises(ts.InputError, match="2 channel names for 3"):
        create_named_raster([0, 1, 2], ["a", "b"])


def draw_labelled_scale_bar(image):
    pil_image = Image.fromarray(np.minimum(image, 220))
    drawing = ImageDraw.Draw(pil_image)
    drawing.rectangle((100, 230, 199, 237), 255)
    drawing.text((120, 205), "10 nm", 255, font_size=20)
    return np.array(pil_image)


def fill_region(image, box, value):
    image[box] = value
    return image


def round_trip_jpeg(image):
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=95)
    return np.array(Image.open(file))


PATCH = np.s_[20:90, 30:110]
OVERLAYS = {
    "-9999": lambda image: fill_region(image.astype(np.float32) * 4 + 100, PATCH, -9999),
    "lowest": lambda image: fill_region(image.astype(np.float32), PATCH, np.finfo(np.float32).min),
    "black, upright": lambda image: 255 - draw_labelled_scale_bar(255 - image.T).T,
    "jpeg": lambda image: round_trip_jpeg(draw_labelled_scale_bar(image)),
    "lettered": draw_labelled_scale_bar,
}


@pytest.mark.parametrize("add_overlay", OVERLAYS.values(), ids=OVERLAYS)
@pytest.mark.parametrize("n_classes", [3, None])
def test_segment_excludes_scale_bars_and_fill_values(grey, add_overlay, n_classes):
    labels = ts.segment(add_overlay(grey.image), n_classes)
    assert 0.01 < np.mean(labels == 0) < 0.09
    assert labels.max() == 3
    assert agreement(grey.truth * (labels > 0), labels) > agreement(grey.truth, grey.labels) - 0.015


def test_predict_excludes_scale_bar_across_tiles(colour):
    drawing = Image.fromarray(np.minimum(np.tile(colour.image, (6, 2, 1)), 220))
    ImageDraw.Draw(drawing).text((150, 995), "10 nm", "white", font_size=20)
    image = fill_region(np.array(drawing), np.s_[1020:1030, 100:300], 255)
    assert len(colour.model.tiled(image).tiles) > 1
    excluded = colour.model.predict(image) == 0
    assert excluded[1020:1030, 100:300].all() and excluded[1020:].sum() == 2000


def test_segment_does_not_exclude_saturated_objects():
    spots = ndimage.gaussian_filter(1.0 * (np.hypot(X % 64 - 32, Y % 64 - 32) < 9), 1)
    image = np.clip(300 + 20 * generate_noise(0) + 90_000 * spots, 0, 65535).astype(np.uint16)
    assert ts.segment(image, 2).min() == 1


@pytest.mark.parametrize("stains", ["two", "one"])
def test_coarser_pyramid_level_of_jpeg_slide_has_no_extra_outliers(stains):
    tissue = ndimage.zoom(ts.samples.micrograph(), (2, 2, 1), order=1)
    if stains == "one":
        tissue = (ndimage.gaussian_filter(255 - tissue, (12, 12, 0)) * [0, 0, 1]).astype(np.uint8)

    def create_pyramid_level(factor):
        pixels = downscale_local_mean(tissue, (factor, factor, 1)).astype(np.uint8)
        return ts.Raster.of(round_trip_jpeg(pixels), spacing=(factor, factor))

    model = ts.fit(create_pyramid_level(1), settings=ts.Settings(scale=130))
    assert (
        model.analyse(create_pyramid_level(8)).unfamiliar_share()
        < model.analyse(create_pyramid_level(1)).unfamiliar_share() + 0.05
    )
    assert (
        np.mean(
            model.predict(create_pyramid_level(8), 2)
            == model.predict(create_pyramid_level(1), 2)[::8, ::8]
        )
        > 0.95
    )


@pytest.mark.parametrize("size", [0.0003, 1e-9, 40])
def test_predict_rejects_incompatible_pixel_size_and_names_both_sizes(grey, size):
    model = ts.fit(ts.Raster.of(grey.image, spacing=(1, 1), unit="µm"))
    with pytest.raises(ts.InputError, match=rf"{size:g} µm.*1 x 1 µm"):
        model.predict(ts.Raster.of(grey.image, spacing=(size, size), unit="µm"))


@pytest.mark.skipif(sys.platform != "linux", reason="The peak memory is read from /proc.")
@pytest.mark.parametrize(("n_channels", "side"), [(512, 256), (200, 512)])
def test_fit_of_spectral_image_uses_less_than_one_gigabyte(n_channels, side):
    code = f"""
        import numpy as np, napari_texseg as ts
        rng = np.random.default_rng(0)
        truth = ts.synthetic.mosaic(({side}, {side}), 3, thin_parts=False)[1]
        spectra = 1000 + rng.normal(0, 10, ({n_channels}, 4)).cumsum(axis=0)
        bands = [(band[truth] + rng.normal(0, 60, truth.shape)).astype("u2") for band in spectra]
        image = np.stack(bands); del bands
        model = ts.fit(image, axes="CYX", settings=ts.Settings(match_exposure=True))
        image //= 2
        print(ts.synthetic.agreement(truth, model.predict(image, 3, axes="CYX")))
        print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
    """
    accuracy, kilobytes = map(float, run_python(code, TEXSEG_THREADS="2").split())
    assert accuracy > 0.97
    assert kilobytes < 2**20


def test_kernels_compile_without_writable_cache_directory():
    code = """
        import tempfile
        def raise_permission_error(*arguments, **keywords):
            raise PermissionError("Read-only file system")
        # Numba tests a cache directory by creating a temporary file in it.
        tempfile.TemporaryFile = raise_permission_error
        from napari_texseg.core import arrays
        import numpy as np
        print(arrays.compute_argmax(np.eye(2, dtype="f4")), arrays._update_argmax.stats.cache_path)
    """
    assert run_python(code).strip() == "[0 1] None"
