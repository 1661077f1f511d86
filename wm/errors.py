"""The failures that users meet as one message instead of a traceback."""

_OUT_OF_MEMORY = ("can't allocate memory", "not enough memory", "out of memory")
"""In the `RuntimeError`s of torch's allocators."""


class WmError(Exception):
    """A failure whose message names its cause."""


class BadInput(WmError):
    """A config, option, environment or folder that cannot be used. Exit status 2."""

    def __init__(self, message: str, key: str | None = None) -> None:
        """`key` is the dotted config key to blame, so that its file and line can be named."""
        super().__init__(message)
        self.key = key


class RunFailed(WmError):
    """Work that started and could not finish. Exit status 1."""


class CannotWrite(RunFailed):
    """The disk is full, or refuses."""


class DamagedFile(RunFailed):
    """A stored file is missing, cut short or fails its checksum."""


def explained(error: BaseException) -> WmError | None:
    """The failure as one message, or nothing where only its traceback can tell the cause."""
    if isinstance(error, WmError):
        return error
    cause = str(error).partition("\n")[0] if isinstance(error, MemoryError | RuntimeError) else ""
    if isinstance(error, MemoryError) or any(words in cause for words in _OUT_OF_MEMORY):
        advice = "Free some, or lower the sizes of the models and their batches"
        return RunFailed(f"memory ran out{cause and f' ({cause})'}. {advice}")
    return None


def missing_extra(extra: str, needed_for: str) -> BadInput:
    """The error for an optional dependency that is not installed."""
    advice = f"Install it from the wm checkout with: pip install '.[{extra}]'"
    return BadInput(f"{needed_for} needs the '{extra}' extra. {advice}")
