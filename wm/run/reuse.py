"""The episodes of other runs, for `data.sources`."""

import logging
from collections.abc import Iterator
from pathlib import Path

from wm.data.episodes import INDEX, Entry, EpisodeStore
from wm.envs import Interface
from wm.errors import BadInput, DamagedFile
from wm.run.folder import CONFIG, Run

log = logging.getLogger(__name__)


def stores_of(path: str | Path) -> list[EpisodeStore]:
    """Its prefill and its rounds, also those set aside, unless their environment was another."""
    run = Run.open(path)
    env = run.config().env.changed(single_instance=False)
    folders = [run.path, *(Path(x) for x in run.earlier() if (x / CONFIG).is_file())]
    alike = (x for x in folders if Run(x).config().env.changed(single_instance=False) == env)
    found = (sorted(x.glob(f"{at}collect/{INDEX}")) for x in alike for at in ("", "loop/round-*/"))
    if not (stores := [EpisodeStore(index.parent) for indices in found for index in indices]):
        raise BadInput(f"{path} has not finished collecting any episodes", "data.sources")
    return stores


def check_alike(own: Interface, theirs: Interface, source: object) -> None:
    differences = {
        "other actions": own.action != theirs.action,
        "another env.action_repeat": own.action_repeat != theirs.action_repeat,
        "other observations, or reads them otherwise": own.observation != theirs.observation,
    }
    for what in filter(differences.get, differences):
        raise BadInput(f"{source} has {what}, so its episodes do not fit", "data.sources")


def episodes_of(path: str, interface: Interface) -> Iterator[tuple[Entry, bytes]]:
    """Each once. Those that `loop.store_steps` deleted are gone."""
    seen: set[str] = set()
    for store in stores_of(path):
        check_alike(interface, store.interface, store.folder)
        for entry in store.entries:
            if entry.sha256 not in seen and (store.folder / "episodes").exists():
                try:
                    yield entry, store.verified(entry)
                    seen.add(entry.sha256)
                except DamagedFile as error:
                    log.warning("%s; it is left out", error)
