"""Keeps an application and its children from the user's files and from the network.

With `namespaces`, the file system is read-only, and overlays let writing seem to work. Where the
system refuses those, `landlock` alone guards the files, and the application runs from `copies` of
its folders. `seccomp` closes what either leaves open. All is set up anew for each episode, in
the process that then runs the application, and cannot be undone from there.
"""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from wm.errors import BadInput
from wm.gui.access import Access
from wm.gui.confinement import copies, kernel, landlock, namespaces, renames, seccomp

_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
_SHARED = ("/tmp", "/var/tmp", "/dev/shm")
_WITHOUT = (
    "To let its clicks change your files and reach the network, give --unconfined "
    "(in the kwargs of wm/QtApp-v0: unconfined: true)."
)


class Confinement:
    """The best that this system offers. Raises BadInput if that is nothing.

    `scratch` is the folder that the application may change, and `own` are those in which it lies.
    """

    def __init__(self, access: Access, own: list[Path], scratch: Path) -> None:
        self._access = access
        self._scratch = scratch
        self._own = [f for f in own if os.access(f, os.W_OK) and not access.opens(f)]
        shared = (Path(each).resolve() for each in (*_SHARED, os.environ.get("HOME", "."), "."))
        self._shared = [f for f in shared if os.access(f, os.W_OK) and not access.opens(f)]
        self._has_namespaces = False
        if access.unconfined:
            return
        if sys.platform != "linux":
            raise BadInput(f"An application can be confined only on Linux. {_WITHOUT}")
        try:
            seccomp.library()
        except OSError:
            advice = "On Debian or Ubuntu, run: apt-get install libseccomp2."
            raise BadInput(f"Confining needs libseccomp. {advice} {_WITHOUT}") from None
        for has_namespaces in (True, False):
            self._has_namespaces = has_namespaces
            if _succeeds(lambda: self._restrict([], [], scratch / "trial")):
                return
        means = "seccomp, and either user namespaces or Landlock (Linux 6.2)"
        raise BadInput(
            f"This system cannot confine the application: that takes {means}. {_WITHOUT}"
        )

    def enter(self, episode: Path) -> Callable[[str], str]:
        """Confine this process, which has one thread. Returns where to find a path of its code."""
        if self._access.unconfined:
            return str
        overlaid = self._restrict(self._own, self._shared, episode / "layers")
        renames.allow_across_mounts()
        if overlaid.issuperset(self._own):
            return str
        return copies.make(self._own, episode / copies.FOLDER, self._access)

    def _restrict(self, own: list[Path], shared: list[Path], layers: Path) -> set[Path]:
        """Returns the folders that have got an overlay."""
        network = self._access.allow_network
        devices = [path for path in map(Path, _DEVICES) if path.exists()]
        writable = [self._scratch, *devices, *map(Path, self._access.allow_write)]
        overlaid: set[Path] = set()
        if self._has_namespaces:
            overlaid = namespaces.enter(writable, own, shared, layers, network)
            writable += [*overlaid, *namespaces.own_terminals()]
        kernel.drop_privileges()
        version = landlock.version()
        if version >= landlock.FILES:
            landlock.restrict(writable, network)
        elif not self._has_namespaces:
            raise OSError("nothing guards the files")
        if not network:
            seccomp.limit_sockets(self._has_namespaces, version >= landlock.UNIX_SOCKETS)
        if not self._has_namespaces:
            seccomp.freeze_metadata()
        return overlaid


def _succeeds(call: Callable[[], object]) -> bool:
    """Only a trial tells: some systems grant a namespace, and then refuse every mount in it."""
    if pid := os.fork():
        return os.waitpid(pid, 0)[1] == 0
    with suppress(BaseException):
        call()
        os._exit(0)
    os._exit(1)
