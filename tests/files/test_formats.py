"""Vendor formats are read with the correct pixels, axes, pixel size and channel names."""

import pickle
import runpy
import sys
from pathlib import Path
from types import MappingProxyType, SimpleNamespace

import h5py
import imagecodecs
import mrcfile
import nibabel
import numpy as np
import pydicom.examples
import pytest
import tifffile
from PIL import Image

from napari_texseg import io
from napari_texseg.core.errors import InputError
from napari_texseg.core.image.units import convert_length
from napari_texseg.file_io.readers.formats import is_image
from napari_texseg.workflows.batch.inputs import discover_images

format_writers = SimpleNamespace(**runpy.run_path(Path(__file__).with_name("format_writers.py")))

RNG = np.random.default_rng(0)
ZCYX = RNG.integers(0, 2**12, (5, 2, 24, 40), np.uint16)
RGB = RNG.integers(0, 256, (24, 40, 3), np.uint8)

WRITERS = {
    "a.czi": (format_writers.write_czi, "ZCYX"),
    "a.lif": (format_writers.write_lif, "ZCYX"),
    "a.oif": (format_writers.write_oif, "CZYX"),
    "a.ims": (format_writers.write_imaris, "CZYX"),
    "a.mrc": (format_writers.write_mrc, "ZYX"),
    "a.nii": (format_writers.write_nifti, "ZYX"),
    "a.nii.gz": (format_writers.write_nifti, "ZYX"),
    "a.h5": (format_writers.write_hdf5, "ZYX"),
    "a.dm3": (format_writers.write_dm, "ZYX"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_read_image_returns_calibrated_lazy_volume_that_pickles_without_pixels(tmp_path, name):
    write, axes = WRITERS[name]
    write(tmp_path / name, ZCYX)
    expected = {"ZCYX": ZCYX, "CZYX": ZCYX.swapaxes(0, 1), "ZYX": ZCYX[:, 0]}[axes]
    assert is_image(tmp_path / name)
    assert io.list_images(tmp_path / name) == [io.ImageRef(tmp_path / name)]
    raster = io.read_image(tmp_path / name, lazy=True).raster
    assert raster.axes == axes
    assert [convert_length(n, raster.unit, "µm") for n in raster.spacing] == pytest.approx(
        [2, 0.25, 0.5]
    )
    assert raster.channel_names == (("DAPI", "GFP") if "C" in axes else None)
    pickled = pickle.dumps(raster)
    assert len(pickled) < 2000
    np.testing.assert_array_equal(pickle.loads(pickled).data[1:, ..., 3:9], expected[1:, ..., 3:9])
    np.testing.assert_array_equal(io.read_image(tmp_path / name, lazy=False).raster.data, expected)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [name for name in WRITERS if name != "a.oif"])
def test_read_image_names_truncated_file_in_error(tmp_path, name):
    path = tmp_path / name
    write, _ = WRITERS[name]
    write(path, ZCYX)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match=f"Cannot read {name}"):
        io.read_image(path, lazy=False)


def test_lif_reader_lists_tiles_and_converts_bgr_to_rgb(tmp_path):
    tiles = np.stack([RGB, RGB[::-1]])
    path = tmp_path / "a.lif"
    format_writers.write_lif(path, np.moveaxis(tiles, -1, 1), 10, colour=True)
    first, second = io.list_images(path)
    assert (first.name, second.stem) == ("a.lif [0 Series1, tile 0]", "a_s1")
    raster = io.read_image(second).raster
    assert (raster.axes, raster.spacing) == ("YXS", (0.25, 0.5))
    np.testing.assert_array_equal(raster.data, tiles[1])


def test_nd2_reader_lists_positions_and_converts_bgr_to_rgb(tmp_path, monkeypatch):
    # No library writes ND2, so this test mocks nd2.ND2File.
    frames = np.stack([RGB + n for n in range(6)])
    volume = SimpleNamespace(axesCalibrated=(False,) * 3, axesCalibration=(1.0,) * 3)
    points = [SimpleNamespace(name=name) for name in ("A1", None)]

    class FakeND2File:
        sizes = MappingProxyType({"T": 3, "P": 2, "Y": 24, "X": 40, "S": 3})
        dtype = RGB.dtype
        is_legacy = False
        shape = tuple(sizes.values())
        experiment = (SimpleNamespace(type="XYPosLoop", parameters=SimpleNamespace(points=points)),)
        channel = SimpleNamespace(volume=volume, channel=SimpleNamespace(name="Colour"))
        metadata = SimpleNamespace(channels=[channel])

        def read_frame(self, index):
            return frames[index, ..., ::-1]

        def __enter__(self):
            return self

        def __exit__(self, *error):
            pass

    monkeypatch.setattr("nd2.ND2File", lambda path: FakeND2File())
    path = tmp_path / "a.nd2"
    path.write_bytes(b"\xda\xce\xbe\x0a")
    refs = io.list_images(path)
    assert [ref.name for ref in refs] == ["a.nd2 [0 A1]", "a.nd2 [1]"]
    raster = io.read_image(refs[1]).raster
    assert (raster.axes, raster.spacing) == ("TYXS", None)
    np.testing.assert_array_equal(raster.data, frames[1::2])


def test_mrc_reader_reads_stack_as_planes_and_ignores_default_voxel_size(tmp_path):
    with mrcfile.new(tmp_path / "a.mrc", ZCYX[:, 0]) as file:
        file.set_image_stack()
        file.voxel_size = 1
    raster = io.read_image(tmp_path / "a.mrc").raster
    assert (raster.axes, raster.spacing) == ("TYX", None)


@pytest.mark.parametrize("name", ["anatomical.nii", "functional.nii", "example_nifti2.nii.gz"])
def test_nifti_reader_matches_nibabel_on_its_sample_files(name):
    path = Path(nibabel.__file__).parent / "tests" / "data" / name
    raster = io.read_image(path).raster
    reference = nibabel.load(path)
    np.testing.assert_allclose(raster.data, reference.get_fdata().T, rtol=1e-6)
    assert raster.spacing == pytest.approx(reference.header.get_zooms()[2::-1])
    assert (raster.axes[-3:], raster.unit) == ("ZYX", "mm")


@pytest.mark.parametrize(
    ("name", "axes"),
    [("ct", "YX"), ("rt_dose", "ZYX"), ("ybr_color", "TYXS"), ("palette_color", "YXS")],
)
def test_dicom_reader_matches_pydicom_on_its_sample_files(name, axes):
    raster = io.read_image(pydicom.examples.get_path(name)).raster
    dataset = getattr(pydicom.examples, name)
    decode = pydicom.pixels.apply_color_lut if "palette" in name else pydicom.pixels.apply_rescale
    assert raster.axes == axes
    np.testing.assert_array_equal(raster.data, decode(dataset.pixel_array, dataset))


def test_collect_images_stacks_dicom_slices_by_position(tmp_path):
    for name, z in zip("cadbe", range(5), strict=True):
        format_writers.write_dicom(tmp_path / name, ZCYX[z, 0] + z, 2.0 * z, intercept=-z)
    format_writers.write_dicom(tmp_path / "scout", ZCYX[0, 1], series="1.2.4")
    volume, scout = io.collect_images(sorted(filter(is_image, tmp_path.iterdir())))
    assert (volume, scout) == (io.ImageRef(tmp_path), io.ImageRef(tmp_path / "scout"))
    raster = io.read_image(volume).raster
    assert (raster.axes, raster.spacing, raster.unit) == ("ZYX", (2, 0.25, 0.5), "mm")
    np.testing.assert_array_equal(raster.data, ZCYX[:, 0])
    (tmp_path / "d").unlink()
    assert "some may be missing" in io.read_image(volume).notes[0]


def test_hdf5_reader_lists_datasets_with_ilastik_axes(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["b"] = ZCYX[0, 0]
        file["a"] = RGB
        file["a"].attrs["axistags"] = '{"axes": [{"key": "y"}, {"key": "x"}, {"key": "c"}]}'
    refs = io.list_images(tmp_path / "a.h5")
    assert [(r.title, io.read_image(r).raster.axes) for r in refs] == [("a", "YXC"), ("b", "YX")]


@pytest.mark.parametrize(
    ("name", "write", "pixels"),
    [
        ("a.jp2", lambda p, a: p.write_bytes(imagecodecs.jpeg2k_encode(a)), RGB),
        ("a.j2k", lambda p, a: imagecodecs.imwrite(p, a, "jpeg2k", codecformat="j2k"), ZCYX[0, 0]),
        ("a.npy", np.save, np.asfortranarray(RGB)),
        ("a.npy", np.save, ZCYX[0, 0].astype(">u2")),
        ("a.pgm", lambda p, a: Image.fromarray(a).save(p), RGB[..., 0]),
        ("a.pgm", lambda p, a: Image.fromarray(a).save(p), ZCYX[0, 0]),
        ("a.gif", lambda p, a: Image.fromarray(a).save(p), RGB[..., 0]),
        ("b.tif.001", tifffile.imwrite, RGB),
    ],
)
def test_read_image_decodes_general_purpose_formats(tmp_path, name, write, pixels):
    write(tmp_path / name, pixels)
    assert is_image(tmp_path / name)
    raster = io.read_image(tmp_path / name).raster
    assert raster.axes == "YXS"[: pixels.ndim]
    np.testing.assert_array_equal(raster.data, pixels)


def test_read_image_returns_animation_frames_as_planes(tmp_path):
    first, *others = map(Image.fromarray, np.moveaxis(RGB, -1, 0))
    first.save(tmp_path / "a.gif", save_all=True, append_images=others)
    raster = io.read_image(tmp_path / "a.gif").raster
    assert raster.axes == "TYX"
    np.testing.assert_array_equal(raster.data, np.moveaxis(RGB, -1, 0))


def test_npy_reader_rejects_pickled_objects(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[{}]], object))
    assert not is_image(tmp_path / "a.npy")
    with pytest.raises(InputError, match="Python objects"):
        io.read_image(tmp_path / "a.npy")


@pytest.mark.parametrize("name", ["a.xyz", "a.tif", "a", "a.img"])
def test_read_image_reports_unknown_format_not_corruption(tmp_path, name):
    (tmp_path / name).write_bytes(RGB.tobytes())
    assert is_image(tmp_path / name) == (name == "a.tif")
    with pytest.raises(InputError, match="unknown") as error_info:
        io.read_image(tmp_path / name)
    assert "corrupt" not in str(error_info.value)


def test_read_image_reports_install_command_for_missing_reader(tmp_path, monkeypatch):
    format_writers.write_nifti(tmp_path / "a.nii", ZCYX)
    monkeypatch.setitem(sys.modules, "nibabel", None)
    monkeypatch.delitem(sys.modules, "napari_texseg.file_io.readers.nifti", raising=False)
    with pytest.raises(InputError, match=r'NIfTI file.*pip install "napari-texseg\[formats\]"'):
        io.read_image(tmp_path / "a.nii")


def test_read_image_rejects_unsupported_format_with_tiff_preview(tmp_path):
    tifffile.imwrite(tmp_path / "slide.vsi", RGB)
    with pytest.raises(InputError, match="unknown"):
        io.read_image(tmp_path / "slide.vsi")


def test_discover_images_keeps_dicom_volume_with_duplicate_slice(tmp_path):
    for z in range(3):
        format_writers.write_dicom(tmp_path / f"{z}.dcm", np.ones((16, 16), np.uint16), z)
    (tmp_path / "1_copy.dcm").write_bytes((tmp_path / "1.dcm").read_bytes())
    shapes = [io.read_image(ref).raster.shape for ref in discover_images(tmp_path).refs]
    assert shapes == [(3, 16, 16), (16, 16)]
