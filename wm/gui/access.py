"""What the user lets an application reach beyond its scratch folders."""

import os
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from wm.errors import BadInput
from wm.gui.sources import absolute


@dataclass(frozen=True)
class Access:
    allow_write: tuple[str, ...] = ()
    """Real, absolute names of files and folders."""
    allow_network: bool = False
    unconfined: bool = False

    @classmethod
    def checked(cls, allow_write: Any, allow_network: Any, unconfined: Any) -> "Access":
        """From values that a user wrote. Raises BadInput."""
        entries = [allow_write] if isinstance(allow_write, str | PathLike) else allow_write
        listed = isinstance(entries, list | tuple)
        if not (listed and all(isinstance(each, str | PathLike) and str(each) for each in entries)):
            raise BadInput(f"allow_write must list files or folders, not {allow_write!r}")
        paths = [absolute(str(entry)) for entry in entries]
        for path in paths:
            if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on an overlong name)
                advice = "Make it first, or name the folder that will hold it."
                raise BadInput(f"Writing to {path} cannot be allowed: it does not exist. {advice}")
        for name, value in (("allow_network", allow_network), ("unconfined", unconfined)):
            if not isinstance(value, bool):
                raise BadInput(f"{name} must be true or false, not {value!r}")
        real = sorted({str(path.resolve()) for path in paths})
        if "/" in real:
            raise BadInput("Writing to / leaves nothing to guard. Name less, or give --unconfined.")
        return cls(tuple(real), allow_network, unconfined)

    def opens(self, path: Path) -> bool:
        """Whether the user has named this real path, or a folder above it."""
        return any(map(path.is_relative_to, self.allow_write))

    def options(self) -> list[str]:
        """As `wm test-gui` and `wm replay` take it."""
        paths = [f"--allow-write={path}" for path in self.allow_write]
        flags = {"--allow-network": self.allow_network, "--unconfined": self.unconfined}
        return paths + [flag for flag, given in flags.items() if given]


CLOSED = Access()
