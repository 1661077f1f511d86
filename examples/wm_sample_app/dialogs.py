"""The modal dialogs."""

from PySide6.QtWidgets import (
    QCheckBox,
    QComboBox,
    QDialog,
    QDialogButtonBox,
    QFormLayout,
    QGroupBox,
    QLabel,
    QSpinBox,
    QVBoxLayout,
    QWidget,
)

from wm_sample_app.library import Book, Preferences


def ok_and_cancel(dialog: QDialog) -> QDialogButtonBox:
    kinds = QDialogButtonBox.StandardButton
    buttons = QDialogButtonBox(kinds.Ok | kinds.Cancel)
    buttons.accepted.connect(dialog.accept)
    buttons.rejected.connect(dialog.reject)
    return buttons


class AddBookDialog(QDialog):
    def __init__(self, catalogue: list[Book], parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Add a book")
        self.catalogue = catalogue
        self.choice = QComboBox()
        self.choice.addItems([book.title for book in catalogue])
        self.choice.currentIndexChanged.connect(self.describe)
        self.description = QLabel()
        self.description.setMinimumWidth(220)
        self.already_read = QCheckBox("I have already read it")

        form = QFormLayout(self)
        form.setVerticalSpacing(10)
        form.addRow("Title:", self.choice)
        form.addRow("", self.description)
        form.addRow("", self.already_read)
        form.addRow(ok_and_cancel(self))
        self.describe()

    def book(self) -> Book:
        return self.catalogue[self.choice.currentIndex()]

    def describe(self) -> None:
        book = self.book()
        self.description.setText(f"{book.author}; {book.genre.lower()}, {book.pages} pages")


class SettingsDialog(QDialog):
    def __init__(self, preferences: Preferences, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Settings")
        self.lending = QCheckBox("Lend books to friends")
        self.statistics = QCheckBox("Show statistics")
        self.show_ratings = QCheckBox("Show ratings in the list")
        self.confirm_removal = QCheckBox("Ask before removing a book")
        self.loan_days = QSpinBox(minimum=7, maximum=28, singleStep=7, suffix=" days")
        self.late_fees = QCheckBox("Late returns cost a coffee")

        features = QGroupBox("Features")
        column = QVBoxLayout(features)
        for box in (self.lending, self.statistics, self.show_ratings, self.confirm_removal):
            column.addWidget(box)
        rules = QGroupBox("Lending rules")
        form = QFormLayout(rules)
        form.addRow("Loan period:", self.loan_days)
        form.addRow(self.late_fees)
        rules.setEnabled(False)
        self.lending.toggled.connect(rules.setEnabled)
        buttons = ok_and_cancel(self)
        defaults = buttons.addButton("Defaults", QDialogButtonBox.ButtonRole.ResetRole)
        defaults.clicked.connect(self.restore_defaults)

        layout = QVBoxLayout(self)
        layout.addWidget(features)
        layout.addWidget(rules)
        layout.addWidget(buttons)
        self.display(preferences)

    def display(self, preferences: Preferences) -> None:
        self.lending.setChecked(preferences.lending)
        self.statistics.setChecked(preferences.statistics)
        self.show_ratings.setChecked(preferences.show_ratings)
        self.confirm_removal.setChecked(preferences.confirm_removal)
        self.loan_days.setValue(preferences.loan_days)
        self.late_fees.setChecked(preferences.late_fees)

    def restore_defaults(self) -> None:
        self.display(Preferences())

    def preferences(self) -> Preferences:
        return Preferences(
            lending=self.lending.isChecked(),
            statistics=self.statistics.isChecked(),
            late_fees=self.late_fees.isChecked(),
            loan_days=self.loan_days.value(),
            confirm_removal=self.confirm_removal.isChecked(),
            show_ratings=self.show_ratings.isChecked(),
        )
