"""A model file reproduces its labels, and an invalid file is rejected with the cause."""

import dataclasses
import json
import subprocess
import sys
import zipfile
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest

import napari_texseg as ts
from napari_texseg import synthetic
from napari_texseg.core.schema import Record
from napari_texseg.segmentation.model import get_max_downsampling
from napari_texseg.segmentation.model_file import schema
from napari_texseg.segmentation.model_file.archive import MAX_UNPACKED_BYTES
from napari_texseg.segmentation.model_file.schema import FORMAT_VERSION

FIXTURES = Path(__file__).with_name("models")


def save_members(model, path):
    model.save(path)
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def load_members(members, path):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return ts.load(path)


def get_extractor_record(document):
    return document["model"]["predictor"]["clusters"]["extractor"]


def encode_npy(array):
    np.save(buffer := BytesIO(), array)
    return buffer.getvalue()


@pytest.fixture(scope="module")
def projected_model():
    """Return a model that has a feature projection, a pixel size and a style."""
    image = synthetic.dim_channel((64, 64))[0]
    axes = "CYX" if image.shape[0] < 64 else "YXC"
    settings = ts.Settings(n_clusters=4, scale=12)
    return ts.fit(image, axes=axes, spacing=(1, 1), settings=settings).rename(1, "Ω")


@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("format_*/*.texseg")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
def test_released_model_reproduces_frozen_labels_and_names(path, tmp_path):
    frozen = np.load(path.with_suffix(".npz"))
    keywords, expected_classes = (json.loads(str(frozen[key])) for key in ("keywords", "classes"))
    ts.load(path).save(tmp_path / "migrated")
    model = ts.load(tmp_path / "migrated")
    assert np.mean(model.predict(frozen["image"], **keywords) == frozen["labels"]) > 0.999
    uncertainty = model.uncertainty(frozen["image"], **keywords)[..., ::4, ::4]
    # The uncertainty is exactly 0 where a posterior rounds to 1, which depends on the processor.
    is_uncertain = (uncertainty > 0) & (frozen["uncertainty"] > 0)
    assert np.mean(is_uncertain != (frozen["uncertainty"] > 0)) < 0.2
    assert np.abs(uncertainty - frozen["uncertainty"])[is_uncertain].mean() < 1e-3
    classes = model.classes(keywords.get("n_classes"))
    assert {key: list(getattr(classes, key)) for key in expected_classes} == expected_classes


def test_schema_covers_every_dataclass_field():
    def iterate_records(field):
        if isinstance(field, Record):
            yield field
        parts = [kind for _, kind in getattr(field, "keys", {}).values()]
        for part in filter(None, [*parts, getattr(field, "item", None)]):
            yield from iterate_records(part)
        for part in getattr(field, "records", {}).values():
            yield from iterate_records(part)

    model_record, *parts = iterate_records(schema.MODEL)
    assert len(parts) > 20
    for build, record in [(ts.TextureModel, model_record), *((part.build, part) for part in parts)]:
        names = {field.name for field in dataclasses.fields(build) if field.init}
        assert {name for name, _ in record.keys.values()} == names


def test_predict_uses_constants_from_file(tmp_path, model, texture_image):
    members = save_members(model, tmp_path / "m")
    document = json.loads(members["model.json"])
    document["model"]["predictor"]["labeller"]["sweeps"]["fade"] = 20
    modified = load_members(members | {"model.json": json.dumps(document)}, tmp_path / "m")
    assert np.mean(modified.predict(texture_image, 6) == model.predict(texture_image, 6)) < 0.99


def test_load_rejects_format_1_model_with_zero_mean_step(tmp_path):
    with zipfile.ZipFile(FIXTURES / "version_1.texseg") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(members["model.json"])
    document["model"]["encoder"]["edges"]["mean_step"] = 0
    with pytest.raises(ts.InputError, match="it is corrupt"):
        load_members(members | {"model.json": json.dumps(document)}, tmp_path / "m")


def test_released_model_keeps_pixel_size():
    model = ts.load(FIXTURES / "version_1.texseg")
    expected = np.load(FIXTURES / "version_1.npz")
    # Other processors round differently, which may move a few pixels on a border.
    assert np.mean(model.predict(expected["image"], 3) == expected["labels"]) > 0.999
    classes = model.classes(3)
    assert (classes.names[0], classes.colours[1]) == ("Perlit, streifig", "#123456")
    assert (classes.background[2], model.spacing, model.unit) == (True, (0.5, 0.5), "µm")


def test_saved_model_gives_identical_labels_in_new_process(tmp_path, model, texture_image):
    painted = np.zeros(texture_image.shape, int)
    painted[40:50, 10:20] = 7
    painted[40:50, 100:110] = 300
    corrected = model.with_hints(texture_image, painted).split(7).rename(300, '=1+1 "µ"')
    corrected.save(tmp_path / "m.texseg")
    np.save(tmp_path / "image.npy", texture_image)
    script = (
        "import numpy as np, napari_texseg as ts; model = ts.load('m.texseg');"
        "np.save('labels.npy', model.predict(np.load('image.npy'))); model.save('again.texseg')"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    labels = np.load(tmp_path / "labels.npy")
    np.testing.assert_array_equal(labels, corrected.predict(texture_image), strict=True)
    assert (tmp_path / "again.texseg").read_bytes() == (tmp_path / "m.texseg").read_bytes()


@pytest.mark.parametrize("settings", [ts.Settings.paper(), ts.Settings(rotation_invariant=True)])
def test_volume_model_round_trips_with_non_default_settings(tmp_path, settings):
    volume = synthetic.volume((20, 32, 32))[0]
    model = ts.fit(volume, axes="ZYX", settings=settings)
    model.save(tmp_path / "m")
    loaded = ts.load(tmp_path / "m")
    assert (loaded.settings, loaded.merges) == (settings, model.merges)
    np.testing.assert_array_equal(*(m.predict(volume, axes="ZYX") for m in (model, loaded)))


def test_load_rejects_array_of_wrong_shape_or_dtype(tmp_path, projected_model):
    members = save_members(projected_model, tmp_path / "m")
    assert any("projection" in name for name in members)
    for name in members.keys() - {"model.json"}:
        array = np.load(BytesIO(members[name]))
        truncated = [np.delete(array, 0, axis) for axis in range(array.ndim)]
        for bad in [*truncated, array[None], array * np.nan, array.astype(object)]:
            with pytest.raises(ts.InputError, match="corrupt"):
                load_members(members | {name: encode_npy(bad)}, tmp_path / "m")
                pytest.fail(f"{name} of shape {bad.shape} was accepted")


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda d: d.update(version=FORMAT_VERSION + 1, model=None), "newer release"),
        (lambda d: d.update(format="other"), "not a model file"),
        (
            lambda d: d["model"]["predictor"]["labeller"]["edges"].update(mean_difference=0),
            "corrupt",
        ),
        (lambda d: d.pop("version"), "corrupt"),
        (lambda d: d["model"].pop("tree"), "missing"),
        (lambda d: d["model"]["tree"].update(suggested=99), "suggested"),
        (lambda d: d["model"]["tree"].update(suggested="2"), "must be of type int, but it is '2'"),
        (lambda d: d["model"]["tree"]["merges"][0].update(kept=99), "a merge"),
        (lambda d: get_extractor_record(d).update(scale=1e9), "scale"),
        (lambda d: get_extractor_record(d)["image"].update(n_axes=3), "corrupt"),
    ],
)
def test_load_rejects_invalid_document(tmp_path, model, edit, cause):
    members = save_members(model, tmp_path / "m")
    edit(document := json.loads(members["model.json"]))
    with pytest.raises(ts.InputError, match=cause):
        load_members(members | {"model.json": json.dumps(document)}, tmp_path / "m")


def test_load_rejects_or_ignores_corrupt_bytes(tmp_path, model):
    model.save(tmp_path / "m")
    content = (tmp_path / "m").read_bytes()
    for offset in range(2, len(content), len(content) // 40):
        flipped = content[:offset] + bytes([content[offset] ^ 0x10]) + content[offset + 1 :]
        (tmp_path / "bad").write_bytes(flipped)
        try:
            ts.load(tmp_path / "bad").save(tmp_path / "bad")
        except ts.InputError as error:
            assert "Cannot read bad" in str(error)
        else:
            assert (tmp_path / "bad").read_bytes() == content
        (tmp_path / "bad").write_bytes(content[:offset])
        with pytest.raises(ts.InputError, match="corrupt"):
            ts.load(tmp_path / "bad")


def test_load_rejects_oversized_file_before_unpacking(tmp_path, model):
    members = save_members(model, tmp_path / "m")
    with zipfile.ZipFile(tmp_path / "m", "a") as archive:
        archive.writestr("padding", b"")
        archive.getinfo("padding").file_size = MAX_UNPACKED_BYTES
    with pytest.raises(ts.InputError, match="too large"):
        ts.load(tmp_path / "m")
    header = {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)}
    np.lib.format.write_array_header_1_0(buffer := BytesIO(), header)
    with pytest.raises(ts.InputError, match="declared size"):
        load_members(members | {list(members)[-1]: buffer.getvalue()}, tmp_path / "m")


@pytest.mark.parametrize("reading", ["phases", "textures", "regions"])
def test_hinted_model_prediction_ignores_stored_choice_and_settings(tmp_path, reading):
    image, truth = synthetic.mosaic((192, 192), 3, seed=1)
    model = ts.fit(image, settings=ts.Settings(n_clusters=8, scale=32, reading="directions"))
    model = model.with_hints(image, synthetic.dabs(truth))
    members = save_members(model, tmp_path / "m")
    document = json.loads(members["model.json"])
    document["model"]["choice"]["reading"] = reading
    document["model"]["settings"]["scale"] = None
    modified = load_members(members | {"model.json": json.dumps(document)}, tmp_path / "m")
    raster = ts.Raster.of(image)
    assert get_max_downsampling(modified, raster) == get_max_downsampling(model, raster)
    assert modified.halo(raster) == model.halo(raster)
    np.testing.assert_array_equal(modified.predict(raster), model.predict(raster))


def test_frozen_models_cover_every_segmentation_mode_and_optional_part():
    models = [ts.load(path) for path in FIXTURES.glob("format_2/*.texseg")]
    assert {model.reading for model in models} == {*ts.READINGS, "paper"}
    assert any(model.ties.reading for model in models)
    assert any(model.learner and model.learner.bank.base_classes for model in models)
    assert any(style.background for model in models for style in model.styles)
    signatures = [model.predictor.clusters.extractor.signature for model in models]
    assert any(signature.channel_names and signature.unit for signature in signatures)
