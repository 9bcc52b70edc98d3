"""A bar plot of the score of each class count. Clicking or dragging selects a count."""

import itertools
import math

from psygnal import Signal
from qtpy.QtCore import QRectF, Qt
from qtpy.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent
from qtpy.QtWidgets import QWidget

import napari_texseg as ts

_ACCENT_COLOUR = "#3d9be9"
_TEXT_HEIGHT = 12
_ALIGN_BOTTOM_CENTRE = Qt.AlignmentFlag.AlignHCenter | Qt.AlignmentFlag.AlignBottom


class CostPlot(QWidget):
    """The score or merge cost of each class count.

    For a fit by the default method, the tallest bar is at the suggested count. Otherwise the bar
    at K is the cost of merging K classes into K − 1, which is ΔD in Manduchi's original method.
    """

    class_count_selected = Signal(int)

    def __init__(self) -> None:
        super().__init__()
        self.costs: dict[int, float] = {}
        self.title = ""
        self._current_count = 0
        self._suggested_count = 0
        self.setFixedHeight(54)
        self.setCursor(Qt.CursorShape.PointingHandCursor)

    def show_model(self, model: ts.TextureModel, n_classes: int) -> None:
        """Plot the merge costs of `model`, and highlight the bar at `n_classes`."""
        costs = {model.max_classes - step: merge.cost for step, merge in enumerate(model.merges)}
        self.costs = dict(sorted({model.min_classes: 0.0, **costs}.items()))
        self.title = "ΔD" if model.settings.method == "paper" else "merge cost"
        explanation = "The cost of merging to one class fewer. Choose a tall bar before short ones."
        if model.settings.method != "paper" and not model.is_hinted:
            self.costs = dict(
                zip(self.costs, itertools.accumulate(self.costs.values()), strict=True)
            )
            self.title = "cumulative merge cost"
            explanation = "The cumulative merge cost up to each class count."
        self.setToolTip(f"<p>{explanation} The suggested count is underlined. Click to select.</p>")
        self._current_count = n_classes
        self._suggested_count = model.suggested_classes
        self.update()

    def get_bar_rect(self, n_classes: int) -> QRectF:
        """Return the full-height column of the plot that represents `n_classes`."""
        width = self.width() / len(self.costs)
        return QRectF((n_classes - min(self.costs)) * width, 0, width, self.height())

    def mousePressEvent(self, event: QMouseEvent | None) -> None:
        if event is not None and self.costs:
            index = int(event.position().x() / self.width() * len(self.costs))
            self.class_count_selected.emit(
                min(self.costs) + min(max(index, 0), len(self.costs) - 1)
            )

    def mouseMoveEvent(self, event: QMouseEvent | None) -> None:
        self.mousePressEvent(event)

    def paintEvent(self, event: QPaintEvent | None) -> None:
        if not self.costs:
            return
        painter = QPainter(self)
        self._draw_bars(painter)
        self._draw_tick_labels(painter)
        self._set_pen(painter, bold=False, underline=False)
        title = self.title
        if self._current_count > min(self.costs):
            title += f" {self.costs[self._current_count]:.3g}"
        painter.drawText(QRectF(self.rect()), Qt.AlignmentFlag.AlignRight, title)

    def _draw_tick_labels(self, painter: QPainter) -> None:
        """Draw the current and the suggested count with `painter`, and as many others as fit."""
        tick_step = math.ceil(len(self.costs) * 20 / self.width())
        highlighted_counts = {self._current_count, self._suggested_count}
        for count in self.costs:
            has_space = all(abs(count - other) >= tick_step for other in highlighted_counts)
            if count in highlighted_counts or (count % tick_step == 0 and has_space):
                is_current = count == self._current_count
                self._set_pen(painter, bold=is_current, underline=count == self._suggested_count)
                rect = self.get_bar_rect(count).adjusted(-9, 0, 9, 0)
                painter.drawText(rect, _ALIGN_BOTTOM_CENTRE, str(count))

    def _draw_bars(self, painter: QPainter) -> None:
        """Draw the bars with `painter`. Negative costs are clipped to keep the others legible."""
        bar_colour = self.palette().windowText().color()
        bar_colour.setAlpha(110)
        costs = sorted(self.costs.values())
        high = costs[-1]
        low = max(costs[0], -high / 2 if high > 0 else costs[len(costs) // 2])
        pixels_per_unit = (self.height() - 2 * _TEXT_HEIGHT - 1) / (high - low or 1)
        baseline_y = _TEXT_HEIGHT + high * pixels_per_unit
        for count, cost in self.costs.items():
            column = self.get_bar_rect(count)
            height = max(cost, low) * pixels_per_unit
            bar = QRectF(
                column.left() + 1,
                baseline_y - max(height, 0),
                max(column.width() - 2, 1),
                abs(height) + 1,
            )
            painter.fillRect(
                bar, QColor(_ACCENT_COLOUR) if count == self._current_count else bar_colour
            )

    def _set_pen(self, painter: QPainter, *, bold: bool, underline: bool) -> None:
        font = painter.font()
        font.setPixelSize(10)
        font.setBold(bold)
        font.setUnderline(underline)
        painter.setFont(font)
        painter.setPen(QColor(_ACCENT_COLOUR) if bold else self.palette().windowText().color())
