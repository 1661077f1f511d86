"""A view of the system in which files are read-only or overlaid, and the network is a loopback.

An overlay shows a folder as it is, and keeps all changes in a layer that ends with the episode.
"""

import fcntl
import os
import shutil
import socket
import struct
from contextlib import suppress
from pathlib import Path

import psutil

from wm.gui.confinement.kernel import call

_NEW_MOUNTS = 0x0002_0000
_NEW_IPC = 0x0800_0000
_NEW_USERS = 0x1000_0000
_NEW_NETWORK = 0x4000_0000
_MS_BIND = 0x1000
_MS_REC_PRIVATE = 0x4_4000
_AT_FDCWD = -100
_AT_RECURSIVE = 0x8000
_OPEN_TREE_CLONE = 1
_MOVE_FROM_DESCRIPTOR = 4
_READ_ONLY_NO_DEVICES = 0b101
_SIOCSIFFLAGS = 0x8914
_IFF_UP = 1


def enter(
    writable: list[Path], own: list[Path], shared: list[Path], layers: Path, network: bool
) -> set[Path]:
    """Overlay what can be of the `own` and `shared` folders, and return those."""
    here = Path.cwd()
    foreign = {folder for folder in own if _has_other_owners(folder)}
    privileged = _unshare(_NEW_MOUNTS | _NEW_IPC | (0 if network else _NEW_NETWORK))
    call("mount", None, "/", None, _MS_REC_PRIVATE, None)
    if not network:
        with socket.socket() as handle:
            fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))

    clone = _OPEN_TREE_CLONE | _AT_RECURSIVE
    trees = {path: call("open_tree", _AT_FDCWD, path, clone) for path in writable}
    attributes = struct.pack("4Q", _READ_ONLY_NO_DEVICES, 0, 0, 0)
    layers.mkdir(exist_ok=True)
    call("mount_setattr", _AT_FDCWD, "/", _AT_RECURSIVE, attributes, len(attributes))

    # An overlay would hide the mounts inside a folder, and in a user namespace it cannot copy
    # the files of other users and groups.
    mounts = (Path(each.mountpoint) for each in psutil.disk_partitions(all=True))
    unfit = {parent for mount in mounts for parent in mount.parents}
    call("mount", "tmpfs", layers, "tmpfs", 0, None)
    os.chdir(layers)  # An overlay may cover its name.
    if not privileged:
        unfit |= foreign if _takes_attributes(layers) else set(own)
    lowers = {folder: os.open(folder, os.O_PATH) for folder in sorted({*own, *shared} - unfit)}

    overlaid = set()
    for folder, lower in lowers.items():
        with suppress(OSError):
            _overlay(folder, lower, "redirect_dir=on" if privileged else "userxattr")
            overlaid.add(folder)
        os.close(lower)
    for path, tree in trees.items():
        call("move_mount", tree, "", _AT_FDCWD, path, _MOVE_FROM_DESCRIPTOR)
        os.close(tree)
    os.chdir(here)
    return overlaid


def own_terminals() -> list[Path]:
    """Give this process pseudo-terminals that are not the user's. Returns where they are."""
    try:
        call("mount", "devpts", "/dev/pts", "devpts", 0, "newinstance,ptmxmode=666")
        call("mount", "/dev/pts/ptmx", "/dev/ptmx", None, _MS_BIND, None)
    except OSError:
        return []
    return [Path("/dev/pts"), Path("/dev/ptmx")]


def _unshare(namespaces: int) -> bool:
    """Returns whether this process had the privilege, and so needed no user namespace."""
    with suppress(PermissionError):
        call("unshare", namespaces)
        return True
    user = os.geteuid()
    group = os.getegid()
    call("unshare", namespaces | _NEW_USERS)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    return False


def _has_other_owners(folder: Path) -> bool:
    states = (path.lstat() for path in (folder, *folder.iterdir()))
    with suppress(OSError):
        return any((each.st_uid, each.st_gid) != (os.geteuid(), os.getegid()) for each in states)
    return True


def _takes_attributes(layers: Path) -> bool:
    """Without them an overlay cannot replace a folder. A tmpfs has them since Linux 6.6."""
    try:
        os.setxattr(layers, "user.wm", b"")
    except OSError:
        return False
    return True


def _overlay(folder: Path, lower: int, options: str) -> None:
    """Its layers go by numbers, since a comma or a colon in a name would end the option."""
    upper = Path(f"upper{lower}")
    work = Path(f"work{lower}")
    upper.mkdir()
    work.mkdir()
    shutil.copymode(folder, upper)
    layers = f"lowerdir=/proc/self/fd/{lower},upperdir={upper},workdir={work}"
    call("mount", "overlay", folder, "overlay", 0, f"{layers},{options}")
