"""A plot of area fractions from 0 to 100% with their confidence intervals."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from qtpy.QtCore import QLineF, QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPaintEvent, QPen
from qtpy.QtWidgets import QWidget

_ROW_HEIGHT = 17
_AXIS_HEIGHT = 16
_MARGIN = 18
_NAME_WIDTH_FRACTION = 0.36
_LEFT = Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter


class PlotRow(NamedTuple):
    """A fraction, with a bar for one CI, whiskers for a wider CI, and dots for raw fractions."""

    name: str
    colour: str = ""
    fraction: float = math.nan
    bar: tuple[float, float] = math.nan, math.nan
    whiskers: tuple[float, float] = math.nan, math.nan
    dots: Sequence[float] = ()


class IntervalPlot(QWidget):
    """Draws one row for each `PlotRow`. NaN values are not drawn."""

    def __init__(self) -> None:
        super().__init__()
        self.show_rows([])

    def show_rows(self, rows: Sequence[PlotRow]) -> None:
        self.rows = rows
        self.setFixedHeight(_ROW_HEIGHT * len(rows) + _AXIS_HEIGHT if rows else 0)
        self.update()

    def paintEvent(self, event: QPaintEvent | None) -> None:
        painter = QPainter(self)
        text_colour = self.palette().windowText().color()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        font = painter.font()
        font.setPixelSize(11)
        painter.setFont(font)
        self._draw_axis(painter, text_colour)
        for index, row in enumerate(self.rows):
            self._draw_row(painter, text_colour, row, _ROW_HEIGHT * (index + 0.5))

    def _convert_to_x(self, fraction: float) -> float:
        left = self.width() * _NAME_WIDTH_FRACTION
        return left + fraction * (self.width() - left - _MARGIN)

    def _draw_axis(self, painter: QPainter, text_colour: QColor) -> None:
        bottom = self.height() - _AXIS_HEIGHT
        for percent in range(0, 101, 25):
            x = self._convert_to_x(percent / 100)
            painter.setPen(_with_alpha(text_colour, 50))
            painter.drawLine(QLineF(x, 0, x, bottom))
            painter.setPen(text_colour)
            box = QRectF(x - 18, bottom, 36, _AXIS_HEIGHT)
            painter.drawText(box, Qt.AlignmentFlag.AlignCenter, f"{percent}%")

    def _draw_row(self, painter: QPainter, text_colour: QColor, row: PlotRow, y: float) -> None:
        name_width = int(self._convert_to_x(0)) - 6
        name = painter.fontMetrics().elidedText(row.name, Qt.TextElideMode.ElideMiddle, name_width)
        painter.setPen(text_colour)
        painter.drawText(QRectF(0, y - _ROW_HEIGHT / 2, name_width, _ROW_HEIGHT), _LEFT, name)
        low, high = map(self._convert_to_x, row.whiskers)
        if math.isfinite(low + high):
            painter.drawLine(QLineF(low, y, high, y))
            for x in (low, high):
                painter.drawLine(QLineF(x, y - 3, x, y + 3))
        low, high = map(self._convert_to_x, row.bar)
        if math.isfinite(low + high):
            painter.fillRect(QRectF(low, y - 5, high - low, 10), QColor(row.colour))
        painter.setPen(_with_alpha(text_colour, 170))
        for fraction in filter(math.isfinite, row.dots):
            painter.drawEllipse(QPointF(self._convert_to_x(fraction), y), 2.5, 2.5)
        if math.isfinite(row.fraction):
            painter.setPen(QPen(text_colour, 2))
            painter.drawLine(
                QLineF(
                    self._convert_to_x(row.fraction), y - 7, self._convert_to_x(row.fraction), y + 7
                )
            )


def _with_alpha(colour: QColor, alpha: int) -> QColor:
    return QColor(colour.red(), colour.green(), colour.blue(), alpha)
