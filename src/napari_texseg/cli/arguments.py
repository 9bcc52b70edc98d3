"""The command-line flags. Those of the method are derived from `Settings`."""

import re
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from ..core.version import __version__
from ..segmentation.settings import Settings

SAMPLES = ("mosaic", "micrograph", "striped_scene")

_REGION_SIZE_PATTERN = re.compile(
    r"\s*(?P<size>\d*\.?\d+(?:e[-+]?\d+)?)\s*(?:(?P<unit>[^\W\d²³]+)\^?[23²³]?)?\s*"
)


def build_parser() -> ArgumentParser:
    """Return the parser of ``texseg`` and its subcommands."""
    parser = ArgumentParser(
        "texseg",
        description="Segment images by texture, without labels or training.",
        epilog="Example: texseg segment --sample mosaic --output results",
    )
    parser.add_argument("--version", action="version", version=f"texseg {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, title="commands")

    def add_command(name: str, description: str) -> ArgumentParser:
        return commands.add_parser(
            name, help=description, description=description, allow_abbrev=False
        )

    segment = add_command("segment", "Write each image's labels, and a table of class areas.")
    segment.usage = "%(prog)s IMAGE... --output DIR [--classes N] [--model FILE] [options]"
    _add_common_arguments(segment, "DIR", "The output directory.")
    _add_segment_arguments(segment)

    fit = add_command("fit", "Fit one model to images, and save it.")
    fit.usage = "%(prog)s IMAGE... --output FILE [options]"
    _add_common_arguments(
        fit, "FILE", "A model file such as steel.texseg, or a study file such as steel.texstudy."
    )

    alternatives = add_command("alternatives", "Compare up to four segmentation modes in a PNG.")
    alternatives.usage = "%(prog)s IMAGE... --output FILE [options]"
    alternatives.epilog = "To use a mode, pass its name to segment or fit: --reading phases."
    alternatives.set_defaults(hints=None, class_property=None, accept_changes=False)
    _add_common_arguments(alternatives, "FILE", "The PNG file, such as sheet.png.")

    for command in (segment, fit):
        _add_annotation_arguments(command)
    for command in (segment, fit, alternatives):
        _add_settings_arguments(command)
        _add_read_arguments(command)

    view = add_command("view", "Open napari with the dock.")
    view.add_argument(
        "image",
        nargs="?",
        type=Path,
        metavar="IMAGE",
        help="An image, a directory, a study or a model.",
    )
    return parser


def build_settings(arguments: Namespace, base: Settings | None = None) -> Settings | None:
    """Return the settings that `arguments` request, or None if no settings flag was given.

    The flags modify `base`, the settings of a study's model, unless they select another method.
    """
    values = {option.name: getattr(arguments, option.name) for option in fields(Settings)}
    changes = {name: value for name, value in values.items() if value is not None}
    if not changes:
        return None
    if base is not None and changes.get("method", base.method) == base.method:
        return replace(base, **changes)
    return Settings.paper(**changes) if changes.get("method") == "paper" else Settings(**changes)


def _add_common_arguments(parser: ArgumentParser, output_metavar: str, output_help: str) -> None:
    parser.add_argument(
        "images",
        nargs="*",
        metavar="IMAGE",
        help="Files, directories or glob patterns, or a saved study. A quoted pattern such as "
        "'data/*_{channel}.tif' joins one file for each channel into an image.",
    )
    parser.add_argument(
        "-o", "--output", required=True, type=Path, metavar=output_metavar, help=output_help
    )
    parser.add_argument("--overwrite", action="store_true", help="Overwrite existing output files.")
    parser.add_argument("-q", "--quiet", action="store_true", help="Hide the progress bar.")


def _add_annotation_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--hints",
        type=Path,
        metavar="PATH",
        help="Learn the classes from annotations: a GeoJSON file, a label image, or a directory of "
        "such files that are named after their images.",
    )
    parser.add_argument(
        "--class-property",
        metavar="NAME",
        help="GeoJSON property that contains the class. Default: the only one that can.",
    )
    parser.add_argument(
        "--accept-changes",
        action="store_true",
        help="Use a study's annotations even for images whose files have changed.",
    )


def _add_segment_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-n",
        "--classes",
        type=int,
        metavar="N",
        help="The number of classes. Default: estimated from the images.",
    )
    parser.add_argument(
        "--model", type=Path, metavar="FILE", help="Apply this model instead of fitting one."
    )
    parser.add_argument(
        "--smallest-region",
        type=_parse_region_size,
        metavar="SIZE",
        help="Merge regions below this area or volume, such as 40px or 2.5um2, into a neighbour.",
    )
    parser.add_argument(
        "--sample", choices=SAMPLES, help="Segment a built-in image, and save it with the outputs."
    )
    parser.add_argument(
        "--scheduler", metavar="ADDRESS", help="Run on this dask.distributed cluster."
    )
    group = parser.add_argument_group("outputs")
    group.add_argument(
        "--format",
        choices=("auto", "tiff", "zarr"),
        default="auto",
        help="OME-TIFF or OME-Zarr. auto selects TIFF for images up to 16,384 x 16,384 pixels and "
        "for georeferenced images.",
    )
    group.add_argument(
        "--posteriors", action="store_true", help="Also write each class's probability map."
    )
    group.add_argument(
        "--outlines", action="store_true", help="Also write region outlines, as GeoJSON for QuPath."
    )
    group.add_argument(
        "--regions", action="store_true", help="Also write a table of the connected regions."
    )


def _add_settings_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("method settings")
    group.add_argument(
        "--paper",
        dest="method",
        action="store_const",
        const="paper",
        help="Use Manduchi's original method. Equivalent to --method paper.",
    )
    annotations = get_type_hints(Settings)
    for option in fields(Settings):
        # The terminal's encoding may lack Greek letters.
        help_text = option.metadata["help"].replace("ΔD", "delta D").replace("σ", "sigma")
        if option.default is not None:
            help_text += f" (default: {option.default})"
        group.add_argument(
            "--" + option.name.replace("_", "-"),
            help=help_text.replace("%", "%%"),
            **_get_parser_options(annotations[option.name]),
        )


def _get_parser_options(annotation: Any) -> dict[str, Any]:
    """Return the keywords of ``add_argument`` for a value of the type `annotation`."""
    if annotation is bool:
        return {"action": BooleanOptionalAction}
    type_arguments = get_args(annotation)
    if get_origin(annotation) is Literal:
        return {"choices": type_arguments}
    if get_origin(annotation) is tuple:
        return {"type": _create_list_parser(type_arguments[0]), "metavar": "N,N"}
    if type_arguments:
        # The annotation is ``X | None``.
        return _get_parser_options(type_arguments[0])
    return {"type": annotation, "metavar": "N"}


def _add_read_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("read options, which override the files' metadata")
    group.add_argument(
        "--axes",
        help="One letter for each axis, such as TZCYX. Z, Y and X are spatial, T is independent "
        "planes, C is channels and S is RGB.",
    )
    group.add_argument(
        "--pixel-size",
        "--spacing",
        dest="spacing",
        type=_create_list_parser(float),
        metavar="[Z,Y,]X",
        help="One size, or one for each spatial axis.",
    )
    group.add_argument("--unit", help="The unit of --pixel-size. (default: um)")
    group.add_argument(
        "--keep-bar",
        action="store_true",
        help="Include information bars, scale bars and no-data values such as -9999.",
    )
    group.add_argument(
        "--crop",
        type=_create_list_parser(int, 4),
        metavar="TOP,LEFT,BOTTOM,RIGHT",
        help="Include only this rectangle of each image, in full-resolution pixels.",
    )
    group.add_argument(
        "--mask",
        type=Path,
        metavar="PATH",
        help="Include only the pixels where this image is non-zero, or inside the objects of this "
        "GeoJSON file. A directory contains one mask for each image, named after it.",
    )
    group.add_argument(
        "--series",
        type=int,
        metavar="N",
        help="The index of the image to read from each file, from 0. Default: all.",
    )
    group.add_argument(
        "--level",
        type=int,
        metavar="N",
        help="The pyramid level. Default: selected from the texture scale.",
    )


def _parse_region_size(text: str) -> tuple[float, str]:
    match = _REGION_SIZE_PATTERN.fullmatch(text)
    if match is None:
        raise ArgumentTypeError(
            f"expected a number and a unit, such as 40px or 2.5um2, not {text!r}"
        )
    return float(match["size"]), match["unit"] or "px"


def _create_list_parser(
    number_type: type, length: int | None = None
) -> Callable[[str], tuple[Any, ...]]:
    """Return a parser of comma-separated values of `number_type`, optionally exactly `length`."""

    def parse_list(text: str) -> tuple[Any, ...]:
        count = "" if length is None else f"{length} "
        noun = "integers" if number_type is int else "numbers"
        message = f"expected {count}comma-separated {noun}, not {text!r}"
        try:
            values = tuple(map(number_type, text.split(",")))
        except ValueError:
            raise ArgumentTypeError(message) from None
        if length not in (None, len(values)):
            raise ArgumentTypeError(message)
        return values

    return parse_list
