"""Filters on system calls, for what namespaces and Landlock leave open."""

import ctypes
import errno
import os
import socket
from functools import cache
from typing import NamedTuple

_ALLOW = 0x7FFF_0000
_ANSWER = 0x0005_0000
_EQUAL = 4
_ABOVE = 6
_MASKED_EQUAL = 7
_SET_FILE_FLAGS = (0x4008_6602, 0x401C_5820)  # FS_IOC_SETFLAGS and FS_IOC_FSSETXATTR
_SET_METADATA = (
    *("chmod", "fchmod", "fchmodat", "fchmodat2"),
    *("chown", "fchown", "lchown", "fchownat"),
    *("utime", "utimes", "futimesat", "utimensat"),
    *("setxattr", "fsetxattr", "lsetxattr", "setxattrat", "file_setattr"),
    *("removexattr", "fremovexattr", "lremovexattr", "removexattrat"),
)
# Calls that are younger than some libseccomp. They have one number on all processors.
_NUMBERS = {"fchmodat2": 452, "setxattrat": 463, "removexattrat": 466, "file_setattr": 469}


class _Comparison(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("first", ctypes.c_uint64),
        ("second", ctypes.c_uint64),
    )


class Rule(NamedTuple):
    """A call that is not made, and gets this error instead. With 0, it seems to succeed."""

    call: str
    error: int
    when: _Comparison | None = None


@cache
def library() -> ctypes.CDLL:
    loaded = ctypes.CDLL("libseccomp.so.2")
    loaded.seccomp_init.restype = ctypes.c_void_p
    return loaded


def limit_sockets(internet: bool, unix: bool) -> None:
    """Allow only those kinds that are guarded otherwise. `socketpair` stays, for pipes."""
    allowed = {socket.AF_NETLINK}  # It lists the network's interfaces.
    allowed |= {socket.AF_INET, socket.AF_INET6} if internet else set()
    allowed |= {socket.AF_UNIX} if unix else set()
    last = max(allowed)
    others = [_Comparison(0, _EQUAL, family) for family in range(last) if family not in allowed]
    others.append(_Comparison(0, _ABOVE, last))
    load([Rule("socket", errno.EACCES, when) for when in others])


def freeze_metadata() -> None:
    """Landlock does not guard modes, owners and times. Copying a file sets them: do not fail."""
    flags = [_Comparison(1, _MASKED_EQUAL, 0xFFFF_FFFF, request) for request in _SET_FILE_FLAGS]
    rules = [Rule(name, 0) for name in _SET_METADATA]
    load(rules + [Rule("ioctl", errno.EPERM, when) for when in flags])


def load(rules: list[Rule]) -> None:
    """For this thread and all that it starts. io_uring is refused, as no filter sees its work."""
    seccomp = library()
    context = ctypes.c_void_p(seccomp.seccomp_init(_ALLOW))
    for name, error, when in [*rules, Rule("io_uring_setup", errno.ENOSYS)]:
        number = _NUMBERS.get(name) or seccomp.seccomp_syscall_resolve_name(name.encode())
        comparisons = (0, None) if when is None else (1, ctypes.byref(when))
        _check(seccomp.seccomp_rule_add_array(context, _ANSWER | error, number, *comparisons))
    _check(seccomp.seccomp_load(context))
    seccomp.seccomp_release(context)


def _check(result: int) -> None:
    if result < 0:
        raise OSError(-result, f"seccomp: {os.strerror(-result)}")
