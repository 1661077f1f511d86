"""The books, the loans and the preferences. Time is a day counter, so runs repeat exactly."""

from dataclasses import dataclass

from PySide6.QtCore import QObject, Signal

GENRES = ["Novel", "Mystery", "Science", "Travel", "Poetry"]
FRIENDS = ["Ada", "Bruno", "Chen", "Dalia"]
MAX_LOANS_EACH = 2
MAX_RENEWALS = 2


@dataclass(eq=False)
class Book:
    title: str
    author: str
    genre: str
    pages: int
    pages_read: int = 0
    rating: int = 0

    @property
    def state(self) -> str:
        if self.pages_read == 0:
            return "Unread"
        if self.pages_read < self.pages:
            return "Reading"
        return "Finished"


@dataclass(eq=False)
class Loan:
    book: Book
    friend: str
    due: int
    renewals: int = 0


@dataclass
class Preferences:
    lending: bool = False
    statistics: bool = False
    late_fees: bool = False
    loan_days: int = 14
    confirm_removal: bool = True
    show_ratings: bool = False


class Refused(Exception):
    """A request that the rules do not allow. The message is for the user."""


class Library(QObject):
    changed = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.books = [
            Book("Emma", "Austen", "Novel", 470, 470, 4),
            Book("The Moonstone", "Collins", "Mystery", 520, 130),
            Book("On the Origin of Species", "Darwin", "Science", 500),
            Book("Middlemarch", "Eliot", "Novel", 880),
            Book("The Sign of Four", "Doyle", "Mystery", 150, 150, 5),
            Book("Roughing It", "Twain", "Travel", 590, 520),
        ]
        self.catalogue = [
            Book("Leaves of Grass", "Whitman", "Poetry", 380),
            Book("Frankenstein", "Shelley", "Novel", 260),
            Book("The Woman in White", "Collins", "Mystery", 670),
            Book("Opticks", "Newton", "Science", 410),
            Book("Travels in Alaska", "Muir", "Travel", 330),
        ]
        self.loans: list[Loan] = []
        self.removed: list[tuple[int, Book]] = []
        self.preferences = Preferences()
        self.today = 1

    def acquire(self, book: Book, already_read: bool) -> None:
        self.catalogue.remove(book)
        if already_read:
            book.pages_read = book.pages
        self.books.append(book)
        self.changed.emit(f"Added {book.title}")

    def remove(self, book: Book) -> None:
        if loan := self.loan_of(book):
            raise Refused(f"{loan.friend} still has {book.title}.")
        self.removed.append((self.books.index(book), book))
        self.books.remove(book)
        self.changed.emit(f"Removed {book.title}")

    def restore(self) -> None:
        position, book = self.removed.pop()
        self.books.insert(position, book)
        self.changed.emit(f"Restored {book.title}")

    def sort(self, order: str) -> None:
        if order == "Title":
            self.books.sort(key=lambda book: book.title.removeprefix("The "))
        elif order == "Author":
            self.books.sort(key=lambda book: (book.author, book.title))
        else:
            self.books.sort(key=lambda book: book.pages)
        self.changed.emit(f"Sorted by {order.lower()}")

    def read(self, book: Book, pages: int) -> None:
        if loan := self.loan_of(book):
            raise Refused(f"{book.title} is with {loan.friend}.")
        book.pages_read = min(book.pages, book.pages_read + pages)
        if book.state == "Finished":
            self.changed.emit(f"Finished {book.title}. How was it?")
        else:
            left = book.pages - book.pages_read
            self.changed.emit(f"{left} pages to go")

    def start_over(self, book: Book) -> None:
        book.pages_read = 0
        book.rating = 0
        self.changed.emit(f"{book.title} is unread again")

    def rate(self, book: Book, stars: int) -> None:
        book.rating = stars
        if stars:
            self.changed.emit(f"Rated {book.title} {stars} of 5")
        else:
            self.changed.emit("Rating cleared")

    def loan_of(self, book: Book) -> Loan | None:
        for loan in self.loans:
            if loan.book is book:
                return loan
        return None

    def lend(self, book: Book, friend: str) -> None:
        held = [loan for loan in self.loans if loan.friend == friend]
        if any(self.days_late(loan) for loan in held):
            raise Refused(f"{friend} has an overdue book.")
        if len(held) >= MAX_LOANS_EACH:
            raise Refused(f"{friend} already has {len(held)} books.")
        self.loans.append(Loan(book, friend, self.today + self.preferences.loan_days))
        self.changed.emit(f"Lent {book.title} to {friend}")

    def renew(self, loan: Loan) -> None:
        if loan.renewals >= MAX_RENEWALS:
            raise Refused("This loan cannot be renewed again.")
        loan.renewals += 1
        loan.due = max(loan.due, self.today) + self.preferences.loan_days
        self.changed.emit(f"Renewed until day {loan.due}")

    def take_back(self, loan: Loan) -> None:
        self.loans.remove(loan)
        message = f"{loan.book.title} is back"
        if self.preferences.late_fees and (late := self.days_late(loan)):
            coffees = 1 + late // 7
            message += f"; {loan.friend} owes {coffees} coffee(s)"
        self.changed.emit(message)

    def days_late(self, loan: Loan) -> int:
        return max(0, self.today - loan.due)

    def pass_week(self) -> None:
        self.today += 7
        overdue = sum(1 for loan in self.loans if self.days_late(loan))
        if overdue:
            self.changed.emit(f"Day {self.today}: {overdue} overdue")
        else:
            self.changed.emit(f"Day {self.today}")

    def configure(self, preferences: Preferences) -> None:
        if self.loans and not preferences.lending:
            raise Refused("Take all books back before you turn lending off.")
        self.preferences = preferences
        self.changed.emit("Settings saved")
