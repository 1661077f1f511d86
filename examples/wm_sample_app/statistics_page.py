"""A chart of the shelf. The page is off until the settings turn statistics on."""

from PySide6.QtCore import QRect, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent
from PySide6.QtWidgets import (
    QButtonGroup,
    QComboBox,
    QLabel,
    QRadioButton,
    QVBoxLayout,
    QWidget,
)

from wm_sample_app.library import GENRES, Book, Library
from wm_sample_app.widgets import row

COLOURS = ["#4c78a8", "#f58518", "#54a24b", "#b279a2", "#e45756"]


class Chart(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.values: dict[str, float] = {}
        self.as_pie = False

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), self.palette().base())
            if not any(self.values.values()):
                painter.drawText(self.rect(), Qt.AlignmentFlag.AlignCenter, "Nothing to show")
            elif self.as_pie:
                self.paint_pie(painter)
            else:
                self.paint_bars(painter)

    def paint_bars(self, painter: QPainter) -> None:
        slot = self.width() // len(self.values)
        floor = self.height() - 24
        scale = (floor - 28) / max(self.values.values())
        centre = Qt.AlignmentFlag.AlignCenter
        for position, (name, value) in enumerate(self.values.items()):
            left, height = position * slot, round(value * scale)
            colour = QColor(COLOURS[position])
            painter.fillRect(left + 14, floor - height, slot - 28, height, colour)
            painter.drawText(QRect(left, floor, slot, 22), centre, name)
            painter.drawText(QRect(left, floor - height - 20, slot, 20), centre, f"{value:g}")

    def paint_pie(self, painter: QPainter) -> None:
        side = self.height() - 40
        total = sum(self.values.values())
        start = 0
        for position, (name, value) in enumerate(self.values.items()):
            span = round(360 * 16 * value / total)
            painter.setBrush(QColor(COLOURS[position]))
            if span:
                painter.drawPie(20, 20, side, side, start, span)
            painter.drawRect(side + 40, 30 + 24 * position, 12, 12)
            painter.drawText(side + 58, 41 + 24 * position, f"{name} {value / total:.0%}")
            start += span


class StatisticsPage(QWidget):
    def __init__(self, library: Library) -> None:
        super().__init__()
        self.library = library

        self.measure = QComboBox()
        self.measure.addItems(["Books", "Pages", "Pages read", "Average rating"])
        self.measure.currentIndexChanged.connect(self.refresh)
        self.grouping = QComboBox()
        self.grouping.addItems(["by genre", "by progress", "by length"])
        self.grouping.currentIndexChanged.connect(self.refresh)
        bars = QRadioButton("Bars")
        bars.setChecked(True)
        self.pie = QRadioButton("Pie")
        shapes = QButtonGroup(self)
        shapes.addButton(bars)
        shapes.addButton(self.pie)
        self.pie.toggled.connect(self.refresh)
        self.chart = Chart()
        self.summary = QLabel()

        layout = QVBoxLayout(self)
        layout.addLayout(row(self.measure, self.grouping, None, bars, self.pie))
        layout.addWidget(self.chart, stretch=1)
        layout.addWidget(self.summary)

    def refresh(self) -> None:
        values = {name: self.value(books) for name, books in self.groups().items()}
        self.chart.values = values
        self.chart.as_pie = self.pie.isChecked()
        self.chart.update()
        leaders = [name for name, value in values.items() if value == max(values.values())]
        if len(leaders) == 1:
            self.summary.setText(f"{leaders[0]} leads.")
        else:
            self.summary.setText(f"A tie: {', '.join(leaders)}.")

    def groups(self) -> dict[str, list[Book]]:
        books = self.library.books
        if self.grouping.currentText() == "by genre":
            return {genre: [book for book in books if book.genre == genre] for genre in GENRES}
        if self.grouping.currentText() == "by progress":
            states = ["Unread", "Reading", "Finished"]
            return {state: [book for book in books if book.state == state] for state in states}
        groups: dict[str, list[Book]] = {"Short": [], "Medium": [], "Long": []}
        for book in books:
            if book.pages < 300:
                groups["Short"].append(book)
            elif book.pages < 550:
                groups["Medium"].append(book)
            else:
                groups["Long"].append(book)
        return groups

    def value(self, books: list[Book]) -> float:
        measure = self.measure.currentText()
        if measure == "Books":
            return len(books)
        if measure == "Pages":
            return sum(book.pages for book in books)
        if measure == "Pages read":
            return sum(book.pages_read for book in books)
        ratings = [book.rating for book in books if book.rating]
        # PLANTED BUG: ZeroDivisionError when a group has no rated book.
        return round(sum(ratings) / len(ratings), 1)
