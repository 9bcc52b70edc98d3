"""The workloads that speed.py times, and its inputs. Run as a script, it times one library call."""

import json
import runpy
import sys
import tempfile
import time
import zlib
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

import numpy as np

import napari_texseg as ts

Work = Callable[[], object]
N_CLASSES = 5
N_FRAMES = 8
MAKERS = {"czi": "czi", "lif": "lif", "oif": "oif", "mrc": "mrc", "dm3": "dm", "nii": "nifti"}
MAKERS |= {"h5": "hdf5", "ims": "imaris"}
FILES = [f"image.{end}" for end in ("tif", "ome.tif", "png", "jp2", "zarr", "npy", "dcm")]
FILES += ["map.tif", *(f"volume.{end}" for end in MAKERS)]


class Inputs:
    """Generated inputs of about `side` x `side` pixels. Large ones repeat a smaller mosaic."""

    def __init__(self, side: int, directory: Path) -> None:
        self.side, self.directory = side, directory

    def load_or_create(self, name: str, create_array: Callable[[], np.ndarray]) -> np.ndarray:
        path = self.directory / f"{name}-{self.side}.npy"
        if not path.exists():
            np.save(path, create_array())
        return np.load(path)

    def generate_mosaic(self, colour: bool) -> np.ndarray:
        """Return the mosaic's colour samples, with the true class as the last channel."""
        shape = (min(self.side, 1024),) * 2
        return self.tile_image(np.dstack(ts.synthetic.mosaic(shape, N_CLASSES, 7, colour=colour)))

    def tile_image(self, image: np.ndarray) -> np.ndarray:
        more = (0, self.side - len(image))
        return np.pad(image, (more, more, (0, 0)), "wrap")

    @cached_property
    def colour(self) -> np.ndarray:
        return self.load_or_create("colour", lambda: self.generate_mosaic(True)[..., :3])

    @cached_property
    def grey(self) -> np.ndarray:
        return self.load_or_create("grey", lambda: self.generate_mosaic(False)[..., 0])

    @cached_property
    def phases(self) -> np.ndarray:
        """An image of two interleaved phases with Poisson noise."""
        rng, shape = np.random.default_rng(0), (min(self.side, 1024),) * 2
        bright = ts.synthetic.textures.generate_smooth_noise(shape, rng, 4) > 0.3
        return self.tile_image(rng.poisson(70 + 60 * bright).astype(np.uint8)[..., None])[..., 0]

    @cached_property
    def mask(self) -> np.ndarray:
        y, x = np.ogrid[-1 : 1 : self.side * 1j, -1 : 1 : self.side * 1j]
        return x**2 < 1 - y**2

    @cached_property
    def hints(self) -> np.ndarray:
        return self.load_or_create(
            "hints", lambda: ts.synthetic.dabs(self.generate_mosaic(True)[..., 3])
        )

    @cached_property
    def frames(self) -> np.ndarray:
        """A series of `N_FRAMES` frames of side ``side // 2``, with 4% decay per frame."""
        frame = self.colour[: self.side // 2, : self.side // 2]
        return np.stack([(frame * 0.96**t).astype(np.uint8) for t in range(N_FRAMES)])

    @cached_property
    def bleaching(self) -> np.ndarray:
        """A series of 16 grey frames whose gain falls to 0.5, with independent noise."""
        rng = np.random.default_rng(0)
        frames = [rng.normal(gain * self.grey, 1) for gain in np.linspace(1, 0.5, 2 * N_FRAMES)]
        return np.clip(frames, 0, 255).astype(np.uint8)

    @cached_property
    def volume(self) -> np.ndarray:
        """A volume of 32 x 128 x 128 for a `side` of 512, or 128 x 256 x 256 for 2048."""
        shape = (max(self.side // 16, 16), *[max(round((32 * self.side) ** 0.5), 32)] * 2)
        return self.load_or_create("volume", lambda: ts.synthetic.volume(shape)[0])

    def generate_multichannel(self, count: int) -> np.ndarray:
        def create_array() -> np.ndarray:
            image, _ = ts.synthetic.dim_channel((min(self.side, 256),) * 2, n_channels=count)
            return self.tile_image(np.moveaxis(image, 0, -1))

        return self.load_or_create(f"channels{count}", create_array)

    @cached_property
    def model(self) -> ts.TextureModel:
        return ts.load(self.write_model())

    def write_model(self) -> Path:
        path = self.directory / f"model-{self.side}.texseg"
        if not path.exists():
            ts.fit(self.colour).save(path)
        return path

    @cached_property
    def labels(self) -> np.ndarray:
        return self.load_or_create("labels", lambda: self.model.predict(self.colour))

    def create_temporary_directory(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.directory))

    def write_batch(self) -> Path:
        """Write `N_FRAMES` TIFF files and return their directory."""
        import tifffile

        directory = self.directory / f"batch-{self.side}"
        directory.mkdir(exist_ok=True)
        for index in range(N_FRAMES):
            tifffile.imwrite(directory / f"{index}.tif", np.roll(self.colour, 37 * index, axis=1))
        return directory

    def create_study(self) -> ts.Study:
        """Return a study of the batch with masks, edits, a minimum region size and a spot check."""
        study = ts.Study.of(self.write_batch()).adopt(self.model).with_smallest_region(400)
        for index in range(N_FRAMES):
            study = study.with_image(index, mask=self.mask).paint(index, -np.int8(self.hints > 0))
        return study.with_check(study.spot_check().with_answers([1] * 200))

    def write_study(self) -> Path:
        self.create_study().save(path := self.create_temporary_directory() / "batch.texstudy")
        return path

    def write_tiff(self, name: str) -> Path:
        """Write the input `name` as a TIFF file and return its path."""
        import tifffile

        path = self.directory / f"{name}-{self.side}.tif"
        data = (
            self.generate_multichannel(6).transpose(2, 0, 1)
            if name == "channels"
            else getattr(self, name)
        )
        axes = {"colour": "YXS", "frames": "TYXS", "volume": "ZYX", "channels": "CYX"}
        photometric = "rgb" if "S" in axes.get(name, "") else "minisblack"
        tifffile.imwrite(
            path, data, photometric=photometric, metadata={"axes": axes.get(name, "YX")}
        )
        return path


def prepare_baseline(inputs: Inputs) -> Work:
    import baseline

    return partial(baseline.segment, inputs.grey, N_CLASSES)


def prepare_slider(inputs: Inputs) -> Work:
    analysis, counts = inputs.model.analyse(inputs.colour), iter(range(10**6))
    return lambda: analysis.labels(inputs.model.classes(3 + next(counts) % 3))


def prepare_hinted_predict(inputs: Inputs) -> Work:
    return partial(inputs.model.with_hints(inputs.colour, inputs.hints).predict, inputs.colour)


def prepare_new_stroke(quick: bool, inputs: Inputs) -> Work:
    """Return a workload that adds one stroke to 50, and renders the preview or exact labels."""
    model, image, cache = inputs.model, inputs.colour[:1024, :1024], ts.HintCache()
    truth = inputs.generate_mosaic(True)[:1024, :1024, 3]
    painted = ts.synthetic.dabs(truth, -(-50 // len(np.unique(truth))))
    places = iter(np.random.default_rng(0).integers(len(truth) - 8, size=(1000, 2)))

    def add_stroke() -> np.ndarray:
        y, x = next(places)
        strokes = painted.copy()
        strokes[y : y + 8, x : x + 8] = truth[y : y + 8, x : x + 8]
        hinted = model.with_hints(image, strokes, cache=cache)
        tiling = cache.tiling(hinted, image)
        return tiling.analyse(tiling.tiles[0]).labels(hinted.classes(), strokes, quick)

    add_stroke()
    return add_stroke


def prepare_lazy_predict(inputs: Inputs) -> Work:
    import dask.array

    chunked = dask.array.from_array(inputs.colour, (1024, 1024, 3), name=False)
    return lambda: inputs.model.predict(chunked).compute()


def prepare_save_and_load(inputs: Inputs) -> Work:
    path = inputs.create_temporary_directory() / "model.texseg"
    return lambda: (inputs.model.save(path), ts.load(path))


def prepare_export(suffix: str, inputs: Inputs) -> Work:
    path, raster = (
        inputs.create_temporary_directory() / f"labels{suffix}",
        ts.Raster.of(inputs.colour),
    )
    return partial(ts.io.export_labels, path, inputs.labels, raster, inputs.model.classes())


def create_answered_check(labels: list[np.ndarray]) -> ts.SpotCheck:
    check = ts.spot_check(labels)
    return check.with_answers([labels[image][y - 9, x] for image, y, x in check.points])


def prepare_spot_check_report(inputs: Inputs) -> Work:
    check = create_answered_check([inputs.labels])
    return partial(check.report, check.answers)


def prepare_summary(inputs: Inputs) -> Work:
    labels = np.array_split(inputs.labels, N_FRAMES)
    tables = [ts.measure(part, part) for part in labels]
    return partial(
        ts.summarise, tables, ["a", "b"] * (N_FRAMES // 2), check=create_answered_check(labels)
    )


def prepare_read_outlines(inputs: Inputs) -> Work:
    path = inputs.create_temporary_directory() / "labels.geojson"
    ts.io.export_labels(path, inputs.labels, ts.Raster.of(inputs.colour))
    return partial(ts.io.read_annotation, path, inputs.colour)


def prepare_read(name: str, inputs: Inputs) -> Work:
    """Return a workload that reads `name`: a volume in a vendor format, or the colour image."""
    import imagecodecs
    import tifffile

    makers = runpy.run_path(
        str(Path(__file__).parents[1] / "tests" / "files" / "format_writers.py")
    )
    path, suffix = inputs.create_temporary_directory() / name, name.partition(".")[2]
    if suffix in MAKERS:
        makers[f"write_{MAKERS[suffix]}"](path, inputs.volume[:, np.newaxis].astype(np.uint16))
    elif suffix == "dcm":
        makers["write_dicom"](path, inputs.grey.astype(np.uint16))
    elif suffix == "npy":
        np.save(path, inputs.colour)
    elif suffix == "zarr":
        ts.io.export_labels(path, inputs.grey, ts.Raster.of(inputs.grey))
    elif suffix.endswith("tif"):
        tifffile.imwrite(path, inputs.colour)
    else:
        imagecodecs.imwrite(path, inputs.colour)
    if name.startswith("map"):
        path.with_suffix(".tfw").write_text("10\n0\n0\n-10\n500005\n3999995\n")

    def read_file() -> object:
        path.touch()  # so that nothing of the last run is reused
        return ts.io.read_image(path, lazy=False).raster.data

    return read_file


def prepare_batch(inputs: Inputs) -> Work:
    directory = inputs.write_batch()
    return lambda: ts.io.run_batch([directory], inputs.create_temporary_directory(), inputs.model)


def prepare_fit_and_batch(inputs: Inputs) -> Work:
    directory = inputs.write_batch()
    return lambda: ts.io.run_batch([directory], inputs.create_temporary_directory())


def prepare_save_study(inputs: Inputs) -> Work:
    """Return a workload that saves the study after each edit, as the dock does."""
    study, path = inputs.create_study(), inputs.create_temporary_directory() / "batch.texstudy"
    dot = ts.SparseLabels.from_points(inputs.labels.shape, [(9, 9)], -1)
    return lambda: study.paint(0, dot).save(path)


def prepare_study_batch(inputs: Inputs) -> Work:
    study = inputs.create_study()
    return lambda: study.run(inputs.create_temporary_directory())


def prepare_reassign(inputs: Inputs) -> Work:
    study = ts.Study.of(inputs.write_tiff("colour")).adopt(inputs.model)
    return partial(study.reassign, 0, (9, 9), 1, inputs.labels)


LIBRARY: dict[str, Callable[[Inputs], Work]] = {
    "baseline": prepare_baseline,
    "segment grey": lambda i: partial(ts.segment, i.grey),
    "segment colour": lambda i: partial(ts.segment, i.colour),
    "segment phases": lambda i: partial(ts.segment, i.phases),
    "segment paper": lambda i: partial(ts.segment, i.grey, N_CLASSES, settings=ts.Settings.paper()),
    "segment 6 channels": lambda i: partial(ts.segment, i.generate_multichannel(6), axes="YXC"),
    "segment 40 channels": lambda i: partial(ts.segment, i.generate_multichannel(40), axes="YXC"),
    "segment masked": lambda i: partial(ts.segment, i.colour, mask=i.mask),
    "segment time series": lambda i: partial(ts.segment, i.frames, axes="TYXS"),
    "segment bleaching": lambda i: partial(
        ts.segment, i.bleaching, axes="TYX", settings=ts.Settings(match_exposure=True)
    ),
    "segment volume": lambda i: partial(ts.segment, i.volume, axes="ZYX"),
    "fit": lambda i: partial(ts.fit, i.colour),
    "fit to a batch": lambda i: partial(
        ts.fit, [np.roll(i.colour, 37 * n, 1) for n in range(N_FRAMES)]
    ),
    "alternatives": lambda i: partial(ts.alternatives, i.colour),
    "predict": lambda i: partial(i.model.predict, i.colour),
    "predict another exposure": lambda i: partial(
        i.model.with_exposure_matching().predict, i.colour // 2
    ),
    "predict lazy tiles": prepare_lazy_predict,
    "hints": lambda i: partial(i.model.with_hints, i.colour, i.hints),
    "hinted predict": prepare_hinted_predict,
    "new dab, first picture": partial(prepare_new_stroke, True),
    "new dab, exact picture": partial(prepare_new_stroke, False),
    "slider": prepare_slider,
    "class posteriors": lambda i: partial(i.model.class_posteriors, i.colour),
    "cluster posteriors": lambda i: partial(i.model.cluster_posteriors, i.colour),
    "measure": lambda i: partial(ts.measure, i.colour, i.labels, regions=True),
    "spot check": lambda i: partial(ts.spot_check, i.labels),
    "spot check report": prepare_spot_check_report,
    "compare": lambda i: partial(ts.compare, i.labels, i.labels[::-1]),
    "read outlines": prepare_read_outlines,
    "summarise": prepare_summary,
    "save and load": prepare_save_and_load,
    "export tiff": partial(prepare_export, ".tif"),
    "export zarr": partial(prepare_export, ".zarr"),
    "export outlines": partial(prepare_export, ".geojson"),
    **{f"read {name}": partial(prepare_read, name) for name in FILES},
    "batch": prepare_batch,
    "fit and batch": prepare_fit_and_batch,
    "smallest region": lambda i: partial(ts.touch_up, i.labels, i.colour, smallest=400),
    "reassign a region": prepare_reassign,
    "save study": prepare_save_study,
    "open study": lambda i: partial(ts.Study.open, i.write_study()),
    "study batch": prepare_study_batch,
}


COMMAND: dict[str, Callable[[Inputs], list[object]]] = {
    "segment grey": lambda i: [i.write_tiff("grey")],
    "segment colour": lambda i: [i.write_tiff("colour")],
    "segment paper": lambda i: [i.write_tiff("grey"), "--paper"],
    "segment 6 channels": lambda i: [i.write_tiff("channels")],
    "segment masked": lambda i: [i.write_tiff("colour"), "--mask", i.write_tiff("mask")],
    "segment time series": lambda i: [i.write_tiff("frames")],
    "segment volume": lambda i: [i.write_tiff("volume")],
    "predict": lambda i: [i.write_tiff("colour"), "--model", i.write_model()],
    "class posteriors": lambda i: [
        i.write_tiff("colour"),
        "--model",
        i.write_model(),
        "--posteriors",
    ],
    "measure": lambda i: [i.write_tiff("colour"), "--model", i.write_model(), "--regions"],
    "export zarr": lambda i: [
        i.write_tiff("colour"),
        "--model",
        i.write_model(),
        "--format",
        "zarr",
    ],
    "export outlines": lambda i: [i.write_tiff("colour"), "--model", i.write_model(), "--outlines"],
    "batch": lambda i: [i.write_batch(), "--model", i.write_model()],
    "fit and batch": lambda i: [i.write_batch()],
    "study batch": lambda i: [i.write_study()],
}
"""The arguments of ``texseg segment``."""


def count_input_pixels(name: str, inputs: Inputs) -> int:
    if "volume" in name:
        return inputs.volume.size
    if "bleaching" in name:
        return 2 * N_FRAMES * inputs.side**2
    frames = N_FRAMES if "batch" in name else N_FRAMES / 4 if "time" in name else 1
    return int(frames * inputs.side**2)


def measure_best_time(work: Work) -> dict[str, float]:
    """Return the minimum time of at least three runs, since the first may load the kernels."""
    times: list[float] = []
    while len(times) < 3 or (len(times) < 12 and sum(times[1:]) < 1):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
        checksum = zlib.crc32(np.ascontiguousarray(result)) if hasattr(result, "shape") else 0
        del result
    return {"seconds": min(times), "checksum": checksum}


if __name__ == "__main__":
    name, side, directory = sys.argv[1:]
    print(json.dumps(measure_best_time(LIBRARY[name](Inputs(int(side), Path(directory))))))
