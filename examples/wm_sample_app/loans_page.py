"""Books lent to friends. The page is off until the settings turn lending on."""

from PySide6.QtGui import QColor
from PySide6.QtWidgets import (
    QComboBox,
    QLabel,
    QListWidget,
    QListWidgetItem,
    QMessageBox,
    QVBoxLayout,
    QWidget,
)

from wm_sample_app.library import FRIENDS, Book, Library, Loan
from wm_sample_app.widgets import button, explaining_refusals, row


class LoansPage(QWidget):
    def __init__(self, library: Library) -> None:
        super().__init__()
        self.library = library
        self.available: list[Book] = []

        self.book = QComboBox()
        self.book.setMinimumWidth(190)
        self.friend = QComboBox()
        self.friend.addItems(FRIENDS)
        self.lend_button = button("Lend", self.lend)
        self.list = QListWidget()
        self.list.setSpacing(2)
        self.today = QLabel()
        self.loan_buttons = [
            button("Take back", self.take_back),
            button("Renew", self.renew),
            button("Remind", self.remind),
        ]

        layout = QVBoxLayout(self)
        layout.addLayout(row(self.book, QLabel("to"), self.friend, None, self.lend_button))
        layout.addWidget(self.list)
        layout.addWidget(self.today)
        layout.addLayout(row(*self.loan_buttons, None, button("Next week", library.pass_week)))

    def refresh(self) -> None:
        library = self.library
        self.available = [book for book in library.books if not library.loan_of(book)]
        self.book.clear()
        self.book.addItems([book.title for book in self.available])
        self.lend_button.setEnabled(bool(self.available))
        position = max(0, self.list.currentRow())
        self.list.clear()
        for loan in library.loans:
            self.list.addItem(self.item(loan))
        self.list.setCurrentRow(min(position, len(library.loans) - 1))
        for widget in self.loan_buttons:
            widget.setEnabled(bool(library.loans))
        self.today.setText(f"Day {library.today}, {len(library.loans)} on loan")

    def item(self, loan: Loan) -> QListWidgetItem:
        text = f"{loan.friend}: {loan.book.title}"
        if late := self.library.days_late(loan):
            item = QListWidgetItem(f"{text}, {late} days late")
            item.setForeground(QColor("firebrick"))
            return item
        if loan.renewals:
            text += " (renewed)"
        return QListWidgetItem(f"{text}, due on day {loan.due}")

    def current(self) -> Loan:
        return self.library.loans[self.list.currentRow()]

    def lend(self) -> None:
        book = self.available[self.book.currentIndex()]
        if book.state == "Reading":
            question = f"You are still reading {book.title}. Lend it anyway?"
            if QMessageBox.question(self, "Shelf", question) != QMessageBox.StandardButton.Yes:
                return
        with explaining_refusals(self):
            self.library.lend(book, self.friend.currentText())

    def take_back(self) -> None:
        self.library.take_back(self.current())

    def renew(self) -> None:
        with explaining_refusals(self):
            self.library.renew(self.current())

    def remind(self) -> None:
        loan = self.current()
        late = self.library.days_late(loan)
        if late > 14:
            note = f"I would really like {loan.book.title} back."
        elif late:
            note = f"{loan.book.title} was due {late} days ago."
        else:
            note = f"I hope you are enjoying {loan.book.title}."
        QMessageBox.information(self, "Reminder", f"Dear {loan.friend},\n{note}")
