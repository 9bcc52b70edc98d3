"""Sheets of thumbnails: each image of a run, or a few images under each segmentation mode."""

import base64
import math
import unicodedata
import zlib
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from ...core.atomic import write_file_atomically
from ...core.image.probes import select_spaced_indices
from ...core.image.raster import Raster
from ...core.image.regions import centre_region
from ...core.legend import Classes
from ...file_io.pyramid_buffer import SOFTWARE_NAME, parse_hex_colour
from ...segmentation.model import TextureModel
from ..labelling.thumbnails import THUMBNAIL_SIZE, render_preview, render_thumbnail
from .report import BatchReport

MAX_IMAGES = 1000

_GAP = 12
_LINE_HEIGHT = 18
_FONT_SIZE = 12
_CELL_WIDTH = 2 * THUMBNAIL_SIZE + _GAP
_MAX_COLUMN_COUNT = 8
_OUTLIER_COLOUR = "#c00000"
_ALTERNATIVE_IMAGE_COUNT = 3
_ALTERNATIVE_CROP_SCALES = 32
"""The side of each image's crop on a sheet of alternatives, in multiples of the texture scale."""


def encode_thumbnail(thumbnail: Image.Image) -> str:
    """Return `thumbnail` as a base64-encoded JPEG."""
    buffer = BytesIO()
    thumbnail.save(buffer, "JPEG", quality=90)
    return base64.b64encode(buffer.getvalue()).decode()


def write_contact_sheet(report: BatchReport, classes: Classes, path: Path) -> None:
    """Write a PNG to `path` with the legend of `classes` and the thumbnails of `report`."""
    reasons = report.outlier_reasons
    titles = report.get_titles()
    inliers = [result for result in report.results if result.labels not in reasons]
    results = [*report.outliers, *inliers][:MAX_IMAGES]
    thumbnails = [Image.open(BytesIO(base64.b64decode(result.thumbnail))) for result in results]
    column_count = min(math.ceil(math.sqrt(len(results) / 2)), _MAX_COLUMN_COUNT)
    row_count = math.ceil(len(results) / column_count)
    cell_height = max(thumbnail.height for thumbnail in thumbnails) + _LINE_HEIGHT + _GAP
    legend_height = 2 * _GAP + _LINE_HEIGHT * math.ceil(len(classes.ids) / (2 * column_count))
    size = (_GAP + column_count * _CELL_WIDTH, legend_height + row_count * cell_height)
    sheet = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(sheet)
    font = ImageFont.load_default(_FONT_SIZE)
    for index, (name, colour) in enumerate(zip(classes.names, classes.colours, strict=True)):
        row, column = divmod(index, 2 * column_count)
        left = _GAP + column * _CELL_WIDTH // 2
        top = _GAP + row * _LINE_HEIGHT
        draw.rectangle((left, top + 1, left + 12, top + 13), tuple(parse_hex_colour(colour)))
        draw.text((left + _LINE_HEIGHT, top), _format_caption(name, 26), "black", font)
    for index, result in enumerate(results):
        row, column = divmod(index, column_count)
        left = _GAP + column * _CELL_WIDTH
        top = legend_height + row * cell_height
        detail = reasons.get(result.labels, f"{result.unfamiliar_share:.0%} unfamiliar")
        caption = f"{_format_caption(titles[result.labels], 32)}, {detail}"
        text_colour = _OUTLIER_COLOUR if result.labels in reasons else "black"
        draw.text((left, top), caption, text_colour, font)
        with thumbnails[index] as thumbnail:
            sheet.paste(thumbnail, (left, top + _LINE_HEIGHT))
    _save_sheet(sheet, path)


def write_alternatives(
    models: Sequence[TextureModel], images: Sequence[Raster], path: Path
) -> None:
    """Write a PNG to `path` with a row for each of `models`, on central crops of a few `images`."""
    rows = _render_alternative_rows(models, images)
    row_height = max(thumbnail.height for thumbnail in rows[0]) + 2 * _LINE_HEIGHT + _GAP
    size = (_GAP + max(len(rows[0]), 2) * _CELL_WIDTH, _GAP + len(rows) * row_height)
    sheet = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(sheet)
    font = ImageFont.load_default(_FONT_SIZE)
    for index, (row, model) in enumerate(zip(rows, models, strict=True)):
        top = _GAP + index * row_height
        default_marker = "  (default)" if index == 0 else ""
        title = f"--reading {model.reading}{default_marker}    Classes: {model.suggested_classes}"
        draw.text((_GAP, top), title, "black", font)
        draw.text((_GAP, top + _LINE_HEIGHT), model.describe(), "#555555", font)
        for column, thumbnail in enumerate(row):
            sheet.paste(thumbnail, (_GAP + column * _CELL_WIDTH, top + 2 * _LINE_HEIGHT))
    with write_file_atomically(path) as temporary_path:
        _save_sheet(sheet, temporary_path)


def _render_alternative_rows(
    models: Sequence[TextureModel], images: Sequence[Raster]
) -> list[list[Image.Image]]:
    """Return, for each of `models`, a thumbnail of each selected image."""
    rows: list[list[Image.Image]] = [[] for _ in models]
    crop_size = round(_ALTERNATIVE_CROP_SCALES * max(model.scale for model in models))
    for index in select_spaced_indices(len(images), _ALTERNATIVE_IMAGE_COUNT):
        raster = images[index]
        crop_shape = (1, crop_size, crop_size)[-len(raster.shape) :]
        region = centre_region(raster.full_region, crop_shape, raster.shape)
        pixels, valid = raster.read_region(0, region)
        channel_axis = "S" if raster.is_colour else "C"
        preview = render_preview([Raster(pixels, channel_axis + raster.spatial_axes, mask=valid)])
        for row, model in zip(rows, models, strict=True):
            classes = model.classes()
            labels = Raster(model.analyse(raster, 0, region).labels(classes), raster.spatial_axes)
            row.append(render_thumbnail(preview, [labels], classes))
    return rows


def _save_sheet(sheet: Image.Image, path: Path) -> None:
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("Software", SOFTWARE_NAME)
    sheet.save(path, "PNG", pnginfo=metadata, compress_level=1, compress_type=zlib.Z_RLE)


def _format_caption(text: str, max_length: int) -> str:
    """Return the last `max_length` characters of `text` in ASCII, as the built-in font requires."""
    decomposed = unicodedata.normalize("NFKD", text)
    characters = (character for character in decomposed if not unicodedata.combining(character))
    caption = "".join(character if " " <= character <= "~" else "?" for character in characters)
    return caption if len(caption) <= max_length else "..." + caption[3 - max_length :]
