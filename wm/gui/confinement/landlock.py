"""Landlock, with which any process can give up its right to change files."""

import os
import struct
from pathlib import Path

from wm.gui.confinement.kernel import call

# The first version of Landlock that can guard each.
FILES = 3
SIGNALS = 6
UNIX_SOCKETS = 9

_WRITE = 1 << 1
_MAKE_REMOVE_AND_MOVE = sum(1 << bit for bit in range(4, 14))
_TRUNCATE = 1 << 14
_CONNECT = 1 << 16
_SCOPE_ABSTRACT_SOCKETS = 1
_SCOPE_SIGNALS = 2
_ASK_VERSION = 1
_PATH_BENEATH = 1


def version() -> int:
    """0 if the system has no Landlock."""
    try:
        return call("landlock_create_ruleset", None, 0, _ASK_VERSION)
    except OSError:
        return 0


def restrict(writable: list[Path], network: bool) -> None:
    """Change nothing but these paths, and signal no process but one's own."""
    on_files = _WRITE | _TRUNCATE
    scopes = _SCOPE_SIGNALS if version() >= SIGNALS else 0
    if version() >= UNIX_SOCKETS and not network:
        on_files |= _CONNECT
        scopes |= _SCOPE_ABSTRACT_SOCKETS
    on_folders = on_files | _MAKE_REMOVE_AND_MOVE
    attributes = struct.pack("3Q", on_folders, 0, scopes)
    rules = call("landlock_create_ruleset", attributes, len(attributes), 0)
    for path in writable:
        descriptor = os.open(path, os.O_PATH)
        rule = struct.pack("=Qi", on_folders if path.is_dir() else on_files, descriptor)
        call("landlock_add_rule", rules, _PATH_BENEATH, rule, 0)
        os.close(descriptor)
    call("landlock_restrict_self", rules, 0)
    os.close(rules)
