"""A square image with a marker around its centre."""

import numpy as np
from numpy.typing import NDArray
from qtpy.QtCore import QLineF, QPointF, QRectF
from qtpy.QtGui import QColor, QImage, QPainter, QPaintEvent, QPen
from qtpy.QtWidgets import QSizePolicy, QWidget

_CROSSHAIR_GAP = 7
_CROSSHAIR_LENGTH = 16


class PointView(QWidget):
    """Marks the centre with an open crosshair, or with a frame of `inset` times the width."""

    def __init__(self, side: int, inset: float = 0) -> None:
        super().__init__()
        self.rgb: NDArray[np.uint8] | None = None
        self._inset = inset
        self.setMinimumSize(side, side)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)

    def show_image(self, rgb: NDArray[np.uint8] | None) -> None:
        self.rgb = rgb
        self.update()

    def paintEvent(self, event: QPaintEvent | None) -> None:
        painter = QPainter(self)
        side = min(self.width(), self.height())
        square = QRectF((self.width() - side) / 2, 0, side, side)
        painter.fillRect(square, QColor("black"))
        if self.rgb is None:
            return
        pixels = self.rgb.tobytes()
        length = len(self.rgb)
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        image = QImage(pixels, length, length, 3 * length, QImage.Format.Format_RGB888)
        painter.drawImage(square, image)
        # A dark outline keeps the marker visible on any image.
        for colour, width in (("black", 4), ("#ffff00", 2)):
            painter.setPen(QPen(QColor(colour), width))
            self._draw_marker(painter, square.center(), side)

    def _draw_marker(self, painter: QPainter, centre: QPointF, side: int) -> None:
        if self._inset:
            half = QPointF(1, 1) * (side * self._inset / 2)
            painter.drawRect(QRectF(centre - half, centre + half))
            return
        for direction in (QPointF(1, 0), QPointF(-1, 0), QPointF(0, 1), QPointF(0, -1)):
            painter.drawLine(
                QLineF(
                    centre + direction * _CROSSHAIR_GAP,
                    centre + direction * (_CROSSHAIR_GAP + _CROSSHAIR_LENGTH),
                )
            )
