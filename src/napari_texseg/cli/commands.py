"""The subcommands of ``texseg``. Each takes the parsed arguments and returns the exit status."""

import sys
from argparse import Namespace
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import napari_texseg as ts

from ..core.errors import InputError
from ..core.fingerprints import get_changed_fields
from ..core.parallel import Progress, scale_progress
from ..file_io.images import ReadOptions, read_image
from ..file_io.readers.formats import is_image
from ..workflows.batch.contact_sheet import write_alternatives
from ..workflows.batch.filenames import STUDY_SUFFIX
from ..workflows.batch.fitting import prepare_fit
from ..workflows.batch.report import describe_skipped_paths, format_name_list
from ..workflows.batch.results import WriteOptions
from ..workflows.batch.run import run_batch
from ..workflows.labelling.touch_ups import RegionSize
from .arguments import build_settings
from .progress import show_progress_bar


def run_segment(arguments: Namespace) -> int:
    """Segment images or a saved study into ``arguments.output``."""
    if arguments.sample:
        arguments.images.append(_save_sample(arguments.sample, arguments.output))
    if not arguments.images:
        raise InputError("No image was given. Specify IMAGE, or try --sample mosaic.")
    write = _build_options(WriteOptions, arguments)
    region_size = arguments.smallest_region
    model = None if arguments.model is None else ts.load(arguments.model)
    if model is not None and arguments.match_exposure:
        model = model.with_exposure_matching()
        arguments.match_exposure = None
    settings = build_settings(arguments)
    if model is not None and settings is not None:
        raise InputError(
            "--model cannot be combined with method settings: a model has its own settings."
        )
    with show_progress_bar(arguments.quiet) as progress:
        study = _load_study(arguments)
        if study is None:
            report = run_batch(
                arguments.images,
                arguments.output,
                model,
                arguments.classes,
                settings=settings,
                read=_build_options(ReadOptions, arguments),
                write=write,
                smallest_region=None if region_size is None else RegionSize(*region_size),
                scheduler=arguments.scheduler,
                progress=progress,
            )
        else:
            study = _prepare_study_model(study, model, arguments, scale_progress(progress, 0, 0.3))
            if region_size is not None:
                study = study.with_smallest_region(*region_size)
            report = study.run(
                arguments.output,
                write,
                scheduler=arguments.scheduler,
                progress=scale_progress(progress, 0.3, 1),
            )
    print(report.summary(), file=sys.stderr if report.failures else sys.stdout)
    return 1 if report.failures else 0


def run_fit(arguments: Namespace) -> int:
    """Fit a model to images, and save it to ``arguments.output`` alone or as a study."""
    output = arguments.output
    study = _load_study_for_file_output(arguments, "steel.texseg")
    if output.exists() and is_image(output):
        raise InputError(f"--output '{output}' is an image. Use a name such as steel.texseg.")
    settings = _build_study_settings(study, arguments)
    with show_progress_bar(arguments.quiet) as progress:
        study = _fit_study(_add_hints(study, arguments), settings, None, progress)
    document = study.document
    model = document.config.model
    if output.suffix.lower() == STUDY_SUFFIX:
        study.save(output)
    else:
        model.save(output)
    image_count = len(study.images)
    fitted_count = image_count - len(document.fit_failures)
    print(
        f"Saved {output}, fitted to {fitted_count} of {image_count} images at a texture scale of "
        f"{model.scale:.3g} px. Classes: {model.suggested_classes} suggested, "
        f"{model.max_classes} at most.",
        model.describe(),
        *describe_skipped_paths(document.skipped),
        sep="\n",
    )
    return _report_excluded_images(document.fit_failures)


def run_alternatives(arguments: Namespace) -> int:
    """Write a sheet that compares the segmentation modes to ``arguments.output``."""
    output = arguments.output
    if output.suffix.lower() != ".png":
        raise InputError(f"--output must be a PNG file such as sheet.png, not '{output}'.")
    study = _load_study_for_file_output(arguments, "sheet.png")
    settings = _build_study_settings(study, arguments)
    with show_progress_bar(arguments.quiet) as progress:
        prepared = prepare_fit(study.images, settings, None, scale_progress(progress, 0, 0.1))
        fit_progress = scale_progress(progress, 0.1, 1)
        models = ts.alternatives(prepared.rasters, settings=settings, progress=fit_progress)
        write_alternatives(models, prepared.rasters, output)
    print(f"Saved {output}. Select a mode with --reading NAME. The first is the default.")
    for model in models:
        print(f"{model.reading}: {model.describe()} Classes: {model.suggested_classes}.")
    return _report_excluded_images(prepared.failures)


def run_view(arguments: Namespace) -> int:
    """Open napari with the dock, and ``arguments.image`` if it is given."""
    if arguments.image is not None and not arguments.image.exists():
        raise InputError(f"IMAGE '{arguments.image}' does not exist.")
    from ..plugin.launch import launch_viewer

    launch_viewer(arguments.image)
    return 0


COMMANDS: dict[str, Callable[[Namespace], int]] = {
    "segment": run_segment,
    "fit": run_fit,
    "alternatives": run_alternatives,
    "view": run_view,
}


def _report_excluded_images(causes: Mapping[Path, str]) -> int:
    """Print the `causes` for which images were excluded from a fit. Return the exit status."""
    for path, cause in causes.items():
        print(f"Excluded: {path}: {cause}", file=sys.stderr)
    return 1 if causes else 0


def _load_study_for_file_output(arguments: Namespace, example_name: str) -> ts.Study:
    """Return the inputs as a study, after checking that the output file may be written."""
    output = arguments.output
    if not arguments.images:
        raise InputError("No image was given. Specify IMAGE: files, directories or glob patterns.")
    study = _load_study(arguments)
    if study is None:
        study = ts.Study.of(arguments.images, _build_options(ReadOptions, arguments))
    if output.is_dir() or output.resolve() in [image.ref.path.resolve() for image in study.images]:
        raise InputError(
            f"--output '{output}' is a directory or an input. Use a name such as {example_name}."
        )
    if output.exists() and not arguments.overwrite:
        raise InputError(f"--output '{output}' exists. Choose another name, or add --overwrite.")
    output.parent.mkdir(parents=True, exist_ok=True)
    return study


def _load_study(arguments: Namespace) -> ts.Study | None:
    """Return the saved study or the annotated images, or None if a plain batch run suffices."""
    read = replace(_build_options(ReadOptions, arguments), mask=None)
    mask = arguments.mask
    if any(str(entry).lower().endswith(STUDY_SUFFIX) for entry in arguments.images):
        if len(arguments.images) > 1 or get_changed_fields(read):
            raise InputError(
                "A study has its own images and pixel sizes. Specify the study alone, without "
                "other inputs or read options."
            )
        study = ts.Study.open(arguments.images[0])
        if arguments.accept_changes:
            for ref in study.problems():
                study = study.accept(ref)
    elif arguments.hints or (mask and mask.exists() and not is_image(mask)):
        study = ts.Study.of(arguments.images, read)
        for path in (mask, arguments.hints):
            if path is not None:
                study = _exclude_annotation_files(study, path.resolve())
    else:
        return None
    return study if mask is None else study.with_annotations(mask, "mask")


def _exclude_annotation_files(study: ts.Study, path: Path) -> ts.Study:
    """Return `study` without the inputs at or under `path`, unless that would leave no image."""
    document = study.document
    images = tuple(
        image for image in document.images if not image.ref.path.resolve().is_relative_to(path)
    )
    skipped = tuple(entry for entry in document.skipped if not entry.resolve().is_relative_to(path))
    return study.with_document(replace(document, images=images or document.images, skipped=skipped))


def _prepare_study_model(
    study: ts.Study, model: ts.TextureModel | None, arguments: Namespace, progress: Progress
) -> ts.Study:
    """Return `study` with the ``--hints``, and with `model`, its own model or a new fit."""
    settings = _build_study_settings(study, arguments)
    class_count = arguments.classes
    if model is None and (study.model is None or settings is not None):
        return _fit_study(_add_hints(study, arguments), settings, class_count, progress)
    if model is not None:
        study = study.adopt(model, class_count)
    if class_count is not None:
        study = study.with_model(study.document.config.model, class_count)
    return _add_hints(study, arguments)


def _fit_study(
    study: ts.Study, settings: ts.Settings | None, class_count: int | None, progress: Progress
) -> ts.Study:
    """Return `study` with a new fit, and print a note if its images differ in exposure."""
    fitted = study.fit(settings, class_count, progress=progress)
    for note in fitted.document.fit_notes:
        print(note)
    return fitted


def _add_hints(study: ts.Study, arguments: Namespace) -> ts.Study:
    """Add the ``--hints`` to `study`, and print their images so that a misnamed file is noticed."""
    if not arguments.hints:
        return study
    annotated = study.with_annotations(
        arguments.hints, "strokes", class_property=arguments.class_property
    )
    pairs = zip(study.images, annotated.images, strict=True)
    names = [new.ref.name for old, new in pairs if new.strokes is not old.strokes]
    print(f"Annotations for {len(names)} of {len(study.images)} images: {format_name_list(names)}.")
    return annotated


def _build_study_settings(study: ts.Study, arguments: Namespace) -> ts.Settings | None:
    return build_settings(arguments, None if study.model is None else study.model.settings)


def _build_options(options_class: Any, arguments: Namespace) -> Any:
    """Return an instance of the dataclass `options_class` from the flags of the same names."""
    values = {option.name: getattr(arguments, option.name) for option in fields(options_class)}
    return options_class(**values)


def _save_sample(name: str, directory: Path) -> Path:
    """Save the built-in sample `name` as a PNG in `directory`, and return its path."""
    import numpy as np
    from PIL import Image

    from .. import samples
    from ..core.atomic import write_file_atomically

    sample = getattr(samples, name)()
    image = sample[0] if isinstance(sample, tuple) else sample
    path = directory / f"{name}.png"
    if not path.exists():
        directory.mkdir(parents=True, exist_ok=True)
        with write_file_atomically(path) as temporary_path:
            Image.fromarray(image).save(temporary_path, "PNG", compress_level=1)
    elif not np.array_equal(read_image(path).raster.data, image):
        raise InputError(
            f"'{path}' exists and differs from the sample. Choose another output directory."
        )
    return path
