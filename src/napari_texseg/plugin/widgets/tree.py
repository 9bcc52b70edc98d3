"""The dendrogram of the merge tree, in class colours and cut at the current class count."""

import math

from qtpy.QtCore import QLineF, QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent, QPen
from qtpy.QtWidgets import QWidget

import napari_texseg as ts

from ..state.dendrogram import Branch, layout_dendrogram
from ..state.maps import MapKind, MapSelection
from ..state.session import Session
from ..viewer.controller import Controller
from .view import DockView

_CLICK_RADIUS = 10
_MARGIN = 20
_TEXT_HEIGHT = 11


class MergeTree(DockView):
    """The view that contains the dendrogram."""

    stretch = 1

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self.plot = TreePlot(self.session)
        self.add_widgets(self.plot)
        self.connect_signals(self._update_plot, self.session.changed)

    def _update_plot(self) -> None:
        self.plot.update()


class TreePlot(QWidget):
    """A dendrogram whose vertical axis is the class count. Leaves are labelled by class ID."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self.setMinimumHeight(150)
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.setToolTip(
            "<p>The axis is the number of classes. Each leaf is labelled with its class ID. "
            "Click a branch to see its map.</p>"
        )

    def get_branch_line(self, branch: Branch) -> QLineF:
        """Return the vertical segment of `branch`, from bottom to top, in widget coordinates."""
        x = self._compute_x(branch.x)
        bottom = self._compute_y(branch.max_class_count + 0.5)
        top = self._compute_y(branch.min_class_count - 0.5)
        return QLineF(x, bottom, x, top)

    def mousePressEvent(self, event: QMouseEvent | None) -> None:
        if event is None or self.session.tiled_image is None:
            return
        position = event.position()
        model, classes = self._get_model_and_classes()
        n_classes = len(classes.ids)

        def compute_distance(branch: Branch) -> float:
            line = self.get_branch_line(branch)
            dy = max(position.y() - line.y1(), line.y2() - position.y(), 0)
            return math.hypot(line.x1() - position.x(), dy)

        branch = min(layout_dendrogram(model, n_classes), key=compute_distance)
        if compute_distance(branch) > _CLICK_RADIUS:
            return
        n_classes = min(max(n_classes, branch.min_class_count), branch.max_class_count)
        self.session.set_class_count(n_classes)
        _, classes = self._get_model_and_classes()
        index = classes.ids.index(branch.class_id)
        self.session.show_map(MapSelection(MapKind.REGULARISED_CLASS_POSTERIOR, index))

    def paintEvent(self, event: QPaintEvent | None) -> None:
        if self.session.tiled_image is None:
            return
        model, classes = self._get_model_and_classes()
        painter = QPainter(self)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        text_colour = self.palette().windowText().color()
        colours = dict(zip(classes.ids, classes.colours, strict=True))
        n_classes = len(classes.ids)
        cut_y = self._compute_y(n_classes)
        for branch in layout_dendrogram(model, n_classes):
            line = self.get_branch_line(branch)
            colour = text_colour if branch.owner_id is None else QColor(colours[branch.owner_id])
            is_cut = branch.min_class_count <= n_classes <= branch.max_class_count
            painter.setPen(QPen(text_colour if is_cut else colour, 1.5))
            painter.drawLine(line)
            junction = QPointF(self._compute_x(branch.parent_x), line.y2())
            painter.drawLine(QLineF(line.p2(), junction))
            if is_cut:
                painter.setPen(QPen(colour, 3))
                painter.drawLine(QLineF(line.p1(), QPointF(line.x1(), cut_y)))
        painter.setPen(QPen(text_colour, 1, Qt.PenStyle.DashLine))
        painter.drawLine(QLineF(_MARGIN, cut_y, self.width(), cut_y))
        font = painter.font()
        font.setPixelSize(_TEXT_HEIGHT - 1)
        painter.setFont(font)
        for text, x, y in self.compute_tick_labels():
            rect = QRectF(x - _MARGIN, y - _TEXT_HEIGHT, 2 * _MARGIN, 2 * _TEXT_HEIGHT)
            painter.drawText(rect, Qt.AlignmentFlag.AlignCenter, text)

    def compute_tick_labels(self) -> list[tuple[str, float, float]]:
        """Return ``(text, x, y)`` for the class counts that fit on the axis, then for the leaves.

        Leaf labels alternate between two rows.
        """
        model, classes = self._get_model_and_classes()
        n_classes = len(classes.ids)
        y_by_count = {n_classes: self._compute_y(n_classes)}
        for count in range(model.min_classes, model.max_classes + 1):
            y = self._compute_y(count)
            if all(abs(y - other_y) >= _TEXT_HEIGHT for other_y in y_by_count.values()):
                y_by_count[count] = y
        labels = [(str(count), _MARGIN / 2, y) for count, y in y_by_count.items()]
        leaves = sorted(
            (branch.x, branch.class_id)
            for branch in layout_dendrogram(model, n_classes)
            if branch.max_class_count == model.max_classes
        )
        for index, (x, class_id) in enumerate(leaves):
            y = self.height() - _TEXT_HEIGHT * (1.5 - index % 2)
            labels.append((str(class_id), self._compute_x(x), y))
        return labels

    def _get_model_and_classes(self) -> tuple[ts.TextureModel, ts.Classes]:
        _, study = self.session.require_current_image()
        config = study.document.config
        return config.model, config.classes

    def _compute_x(self, fraction: float) -> float:
        return _MARGIN + fraction * (self.width() - _MARGIN)

    def _compute_y(self, class_count: float) -> float:
        """Return the y coordinate of `class_count`. The log scale spreads out the small counts."""
        model, _ = self._get_model_and_classes()
        origin = model.min_classes - 1
        fraction = math.log1p(class_count - origin - 0.5) / math.log1p(model.max_classes - origin)
        return 2 + (self.height() - 4 - 2 * _TEXT_HEIGHT) * fraction
