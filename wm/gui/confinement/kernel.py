"""Linux's system calls that Python has no function for."""

import ctypes
import os
import struct
from pathlib import Path

_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION = 0x20080522
_FILE_CAPABILITIES = 0b1011
"""CAP_CHOWN, CAP_DAC_OVERRIDE and CAP_FOWNER, with which root may use other users' files."""
# These have one number on all processors, and no function in older C libraries.
_NUMBERS = {
    "open_tree": 428,
    "move_mount": 429,
    "mount_setattr": 442,
    "landlock_create_ruleset": 444,
    "landlock_add_rule": 445,
    "landlock_restrict_self": 446,
}
_LIBC = ctypes.CDLL(None, use_errno=True)


def call(name: str, *arguments: int | bytes | str | Path | None) -> int:
    """Raises OSError."""
    if name in _NUMBERS:
        function = _LIBC.syscall
        arguments = (_NUMBERS[name], *arguments)
    else:
        function = getattr(_LIBC, name)
    result: int = function(*map(_in_c, arguments))
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")
    return result


def drop_privileges() -> None:
    """For good, and for all children: no mounting, no raw devices, no sudo."""
    header = struct.pack("Ii", _CAPABILITY_VERSION, 0)
    sets = (ctypes.c_uint32 * 6)()  # Effective, permitted and inheritable, in two halves.
    call("capget", header, ctypes.addressof(sets))
    kept = sets[0] & _FILE_CAPABILITIES if os.geteuid() == 0 else 0
    call("capset", header, struct.pack("6I", kept, kept, 0, 0, 0, 0))
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)


def _in_c(value: int | bytes | str | Path | None) -> ctypes.c_long | ctypes.c_char_p:
    if isinstance(value, int):
        return ctypes.c_long(value)
    return ctypes.c_char_p(None if value is None else os.fsencode(value))
