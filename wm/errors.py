"""The failures that users meet as one message instead of a traceback."""


class WmError(Exception):
    """A failure whose message names its cause."""


class BadInput(WmError):
    """A config, option, environment or folder that cannot be used. Exit status 2."""


class RunFailed(WmError):
    """Work that started and could not finish. Exit status 1."""


def missing_extra(extra: str, needed_for: str) -> BadInput:
    """The error for an optional dependency that is not installed."""
    return BadInput(
        f"{needed_for} needs the '{extra}' extra. "
        f"Install it from the wm checkout with: pip install '.[{extra}]'"
    )
