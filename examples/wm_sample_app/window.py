"""The main window: menus, pages and the status bar."""

import csv
from functools import partial
from pathlib import Path

from PySide6.QtWidgets import QMainWindow, QMessageBox, QTabWidget

from wm_sample_app.books_page import BooksPage
from wm_sample_app.dialogs import SettingsDialog
from wm_sample_app.library import Book, Library
from wm_sample_app.loans_page import LoansPage
from wm_sample_app.reading_page import ReadingPage
from wm_sample_app.statistics_page import StatisticsPage
from wm_sample_app.widgets import button, explaining_refusals


class MainWindow(QMainWindow):
    def __init__(self) -> None:
        super().__init__()
        self.setWindowTitle("Shelf")
        self.library = Library()
        self.library.changed.connect(self.refresh)

        self.books = BooksPage(self.library)
        self.books.opened.connect(self.open_book)
        self.reading = ReadingPage(self.library)
        self.loans = LoansPage(self.library)
        self.statistics = StatisticsPage(self.library)
        self.pages = (self.books, self.reading, self.loans, self.statistics)
        self.tabs = QTabWidget()
        for page, title in zip(
            self.pages, ("Books", "Reading", "Loans", "Statistics"), strict=True
        ):
            self.tabs.addTab(page, title)
        self.tabs.currentChanged.connect(self.refresh_page)
        self.setCentralWidget(self.tabs)
        self.setContentsMargins(6, 4, 6, 0)

        self.build_menus()
        self.statusBar().setSizeGripEnabled(False)
        self.statusBar().addPermanentWidget(button("Settings...", self.edit_settings))
        self.refresh("Turn on loans and statistics in the settings")
        self.resize(448, 448)

    def build_menus(self) -> None:
        file = self.menuBar().addMenu("File")
        file.addAction("Add a book...", self.books.add_book)
        file.addAction("Export as CSV", self.export)
        file.addSeparator()
        file.addAction("Quit", self.quit)
        edit = self.menuBar().addMenu("Edit")
        self.undo = edit.addAction("Undo removal", self.library.restore)
        sort = edit.addMenu("Sort by")
        for order in ("Title", "Author", "Length"):
            sort.addAction(order, partial(self.library.sort, order))
        edit.addSeparator()
        edit.addAction("Settings...", self.edit_settings)
        self.menuBar().addMenu("Help").addAction("About Shelf", self.about)

    def refresh(self, message: str) -> None:
        preferences = self.library.preferences
        self.tabs.setTabEnabled(self.tabs.indexOf(self.loans), preferences.lending)
        self.tabs.setTabEnabled(self.tabs.indexOf(self.statistics), preferences.statistics)
        self.undo.setEnabled(bool(self.library.removed))
        self.statusBar().showMessage(message)
        self.refresh_page()

    def refresh_page(self) -> None:
        self.pages[self.tabs.currentIndex()].refresh()

    def open_book(self, book: Book) -> None:
        self.reading.show_book(book)
        self.tabs.setCurrentWidget(self.reading)

    def edit_settings(self) -> None:
        dialog = SettingsDialog(self.library.preferences, self)
        if dialog.exec():
            with explaining_refusals(self):
                self.library.configure(dialog.preferences())
        dialog.deleteLater()

    def export(self) -> None:
        path = Path.home() / "shelf.csv"
        if path.exists():
            answer = QMessageBox.question(self, "Shelf", f"Replace {path.name}?")
            if answer != QMessageBox.StandardButton.Yes:
                return
        with path.open("w", newline="", encoding="utf-8") as file:
            table = csv.writer(file)
            table.writerow(["title", "author", "state", "lent to"])
            for book in self.library.books:
                loan = self.library.loan_of(book)
                table.writerow([book.title, book.author, book.state, loan.friend if loan else ""])
        self.statusBar().showMessage(f"Exported {len(self.library.books)} books to {path.name}")

    def quit(self) -> None:
        answer = QMessageBox.question(self, "Shelf", "Quit Shelf?")
        if answer == QMessageBox.StandardButton.Yes:
            self.close()

    def about(self) -> None:
        text = "Shelf keeps track of the books that you own, read and lend."
        QMessageBox.information(self, "About Shelf", text)
