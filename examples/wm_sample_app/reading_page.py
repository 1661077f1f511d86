"""Progress through one book, and its rating."""

from PySide6.QtWidgets import (
    QComboBox,
    QFormLayout,
    QGroupBox,
    QLabel,
    QProgressBar,
    QSpinBox,
    QVBoxLayout,
    QWidget,
)

from wm_sample_app.library import Book, Library
from wm_sample_app.widgets import button, explaining_refusals, row


class ReadingPage(QWidget):
    def __init__(self, library: Library) -> None:
        super().__init__()
        self.library = library
        self.book = library.books[1]

        self.choice = QComboBox()
        self.choice.activated.connect(self.choose)
        self.progress = QProgressBar()
        self.progress.setFormat("%v of %m pages")
        self.pages = QSpinBox(minimum=25, maximum=200, singleStep=25, value=100, suffix=" pages")
        self.forecast = QLabel()
        self.pages.valueChanged.connect(self.refresh)
        self.rating = QComboBox()
        self.rating.addItems(["Not rated", *("★" * stars for stars in range(1, 6))])
        self.rating.activated.connect(self.rate)

        self.session = QGroupBox("Today's session")
        session = QVBoxLayout(self.session)
        session.addLayout(
            row(self.pages, button("Log pages", self.log), None, button("Finish", self.finish))
        )
        session.addWidget(self.forecast)
        self.verdict = QGroupBox("Once finished")
        self.verdict.setLayout(row(self.rating, None, button("Start over", self.start_over)))
        form = QFormLayout()
        form.addRow("Book:", self.choice)
        form.addRow("Progress:", self.progress)
        layout = QVBoxLayout(self)
        layout.setSpacing(14)
        layout.addLayout(form)
        layout.addWidget(self.session)
        layout.addWidget(self.verdict)
        layout.addStretch()

    def refresh(self) -> None:
        books = self.library.books
        self.choice.clear()
        self.setEnabled(bool(books))
        if not books:
            self.forecast.setText("The shelf is empty.")
            return
        if self.book not in books:
            self.book = books[0]
        self.choice.addItems([book.title for book in books])
        self.choice.setCurrentIndex(books.index(self.book))
        self.progress.setMaximum(self.book.pages)
        self.progress.setValue(self.book.pages_read)
        self.rating.setCurrentIndex(self.book.rating)
        finished = self.book.state == "Finished"
        self.session.setEnabled(not finished)
        self.verdict.setEnabled(finished)
        self.forecast.setText(self.forecast_text())

    def forecast_text(self) -> str:
        days = -((self.book.pages_read - self.book.pages) // self.pages.value())
        if days == 0:
            return "Nothing left to read."
        if days == 1:
            return "One more session will do it."
        if days > 7:
            return f"About {round(days / 7)} week(s) at this pace."
        return f"{days} days at this pace."

    def show_book(self, book: Book) -> None:
        self.book = book
        self.refresh()

    def choose(self, position: int) -> None:
        self.show_book(self.library.books[position])

    def log(self) -> None:
        with explaining_refusals(self):
            self.library.read(self.book, self.pages.value())

    def finish(self) -> None:
        with explaining_refusals(self):
            self.library.read(self.book, self.book.pages)

    def rate(self, stars: int) -> None:
        self.library.rate(self.book, stars)

    def start_over(self) -> None:
        self.library.start_over(self.book)
