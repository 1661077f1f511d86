"""The list of books, with filters."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import (
    QCheckBox,
    QComboBox,
    QLabel,
    QListWidget,
    QMessageBox,
    QVBoxLayout,
    QWidget,
)

from wm_sample_app.dialogs import AddBookDialog
from wm_sample_app.library import GENRES, Book, Library
from wm_sample_app.widgets import button, explaining_refusals, row


class BooksPage(QWidget):
    opened = Signal(object)

    def __init__(self, library: Library) -> None:
        super().__init__()
        self.library = library
        self.shown: list[Book] = []
        self.selected: Book | None = None

        self.genre = QComboBox()
        self.genre.addItems(["All genres", *GENRES])
        self.genre.currentIndexChanged.connect(self.refresh)
        self.unfinished = QCheckBox("Hide finished")
        self.unfinished.toggled.connect(self.refresh)
        self.list = QListWidget()
        self.list.setAlternatingRowColors(True)
        self.list.setSpacing(2)
        self.list.currentRowChanged.connect(self.select)
        self.details = QLabel()
        self.open_button = button("Read", self.open_selected)
        self.remove_button = button("Remove", self.remove_selected)

        layout = QVBoxLayout(self)
        layout.addLayout(row(self.genre, self.unfinished, None, button("Suggest", self.suggest)))
        layout.addWidget(self.list)
        layout.addWidget(self.details)
        layout.addLayout(
            row(button("Add...", self.add_book), self.remove_button, None, self.open_button)
        )

    def refresh(self) -> None:
        self.shown = list(self.library.books)
        if self.genre.currentIndex() > 0:
            self.shown = [book for book in self.shown if book.genre == self.genre.currentText()]
        if self.unfinished.isChecked():
            self.shown = [book for book in self.shown if book.state != "Finished"]
        position = self.shown.index(self.selected) if self.selected in self.shown else -1
        self.list.blockSignals(True)
        self.list.clear()
        self.list.addItems([self.caption(book) for book in self.shown])
        self.list.setCurrentRow(position)
        self.list.blockSignals(False)
        self.select(position)

    def caption(self, book: Book) -> str:
        text = f"{book.title}, by {book.author}"
        if self.library.preferences.show_ratings and book.rating:
            text += "  " + "★" * book.rating
        if self.library.loan_of(book):
            text += "  (lent)"
        return text

    def select(self, position: int) -> None:
        self.selected = book = self.shown[position] if position >= 0 else None
        self.open_button.setEnabled(book is not None)
        self.remove_button.setEnabled(book is not None)
        if book is None:
            self.details.setText(f"Showing {len(self.shown)} of {len(self.library.books)} books")
            return
        text = f"{book.genre}, {book.pages} pages, {book.state.lower()}"
        if book.state == "Reading":
            text += f" (page {book.pages_read})"
        elif book.rating:
            text += f", rated {book.rating} of 5"
        self.details.setText(text)

    def suggest(self) -> None:
        """Select the book that is quickest to finish."""
        candidates = [book for book in self.shown if book.state != "Finished"] or self.shown
        # PLANTED BUG: min() raises ValueError when the filters leave no book.
        book = min(candidates, key=lambda book: book.pages - book.pages_read)
        self.list.setCurrentRow(self.shown.index(book))
        self.details.setText(f"How about {book.title}?")

    def open_selected(self) -> None:
        self.opened.emit(self.selected)

    def add_book(self) -> None:
        if not self.library.catalogue:
            QMessageBox.information(self, "Shelf", "You own every book in the catalogue.")
            return
        dialog = AddBookDialog(self.library.catalogue, self)
        if dialog.exec():
            self.selected = dialog.book()
            self.library.acquire(self.selected, dialog.already_read.isChecked())
        dialog.deleteLater()

    def remove_selected(self) -> None:
        book = self.selected
        assert book is not None
        if self.library.preferences.confirm_removal:
            answer = QMessageBox.question(self, "Shelf", f"Remove {book.title}?")
            if answer != QMessageBox.StandardButton.Yes:
                return
        with explaining_refusals(self):
            self.library.remove(book)
