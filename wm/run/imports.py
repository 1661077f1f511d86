"""What `data.sources` brings into a run: the episodes of other runs, and logs."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from wm import files
from wm.config import Config
from wm.data.episodes import INDEX, Entry, EpisodeStore
from wm.envs import Interface
from wm.errors import BadInput, DamagedFile
from wm.logs.account import account_lines, account_of
from wm.logs.encoding import interface_of, stored_counts, stored_episodes, with_angles
from wm.logs.log import Log
from wm.logs.sources import IN_MEMORY, Reward, digest_of, is_path, read_logs
from wm.run.folder import CONFIG, Run
from wm.run.lineage import changes, settings_of
from wm.run.request import Request
from wm.run.stage import StageFolder
from wm.run.workers import importing_from

log = logging.getLogger(__name__)

BEGUN = "begun"
"""In `collect`: a folder with the index of the imported episodes. It also fixes how observations
are read."""


def _runs(config: Config) -> list[str]:
    return [source for source in config.data.sources if Run(source).exists()]


def _read(request: Request, sources: Sequence[Any], reward: Reward | None) -> list[Log]:
    with request.blaming(), importing_from(request.folders):
        return read_logs(sources, request.config.data, reward)


def named_logs(request: Request) -> list[Log]:
    """Those that the config names, as they are now."""
    runs = _runs(request.config)
    return _read(request, [x for x in request.config.data.sources if x not in runs], None)


def with_logs(
    request: Request, objects: Sequence[Any] = (), reward: Reward | None = None
) -> Request:
    """Read the logs, and note their checksum, so that a run is out of date once they change.

    `objects` take the places of `IN_MEMORY`. A run that has its copy needs no source any more.
    """
    config, runs, given = request.config, _runs(request.config), iter(objects)
    named = [source for source in config.data.sources if source not in runs]
    if request.logs or not named:
        return request
    sources = [next(given, None) if source == IN_MEMORY else source for source in named]
    lost = any(x is None for x in sources) or (
        config.data.reward_function == IN_MEMORY and not reward
    )
    if lost or any(is_path(source) and not Path(source).exists() for source in named):
        for folder in (request.output, *request.donors):
            with suppress(DamagedFile):
                if record := Run(folder).stage("collect").finished():
                    kept = config.changed(data={"sha256": record.settings.get("data.sha256")})
                    if not changes(record.settings, settings_of(kept, "collect")):
                        log.info("data: not all sources are at hand, so the run's copy is used")
                        return replace(request, config=kept)
        if lost:
            raise BadInput("the data were Python objects: pass them to wm.learn again")
    logs = _read(request, sources, reward)
    account = account_of(logs)
    for line in account_lines(account):
        log.info("data: %s", line)
    for notice in account["notices"]:
        log.warning("%s", notice)
    return replace(request, config=config.changed(data={"sha256": digest_of(logs)}), logs=logs)


def _stores(path: str) -> list[EpisodeStore]:
    """A run's prefill and rounds, also those set aside, unless their environment was another."""
    run = Run.open(path)
    env = run.config().env.changed(single_instance=False)
    folders = [run.path, *(x for x in run.earlier() if (x / CONFIG).is_file())]
    alike = (x for x in folders if Run(x).config().env.changed(single_instance=False) == env)
    stores = [store for folder in alike for store in stores_in(folder)]
    if not any(store.entries for store in stores):
        raise BadInput(f"{path} has not collected any episodes", "data.sources")
    return stores


def stores_in(folder: Path) -> Iterator[EpisodeStore]:
    """The prefill and the rounds. One that has not finished has what its checkpoint lists."""
    prefill = folder / "collect"
    for path in (prefill, *sorted(folder.glob("loop/round-*/collect"))):
        if (path / INDEX).exists():
            yield EpisodeStore(path)
        elif (prefill / BEGUN / INDEX).exists():
            store = EpisodeStore(prefill / BEGUN)
            saved = StageFolder(path).restore()
            own = [Entry(*row) for shard in saved[1]["shares"] for row in shard] if saved else []
            imported = store.entries if path == prefill else []
            store.folder = path
            store.entries = imported + [entry for entry in own if entry.length]
            yield store


def _episodes_of_runs(
    config: Config, on_damage: Callable[[DamagedFile], None]
) -> Iterator[tuple[Entry, bytes]]:
    """Each comes once. Those that `loop.store_steps` has deleted are gone."""
    seen: set[str] = set()
    for store in (store for source in _runs(config) for store in _stores(source)):
        for entry in store.entries:
            if entry.sha256 not in seen and (store.folder / "episodes").exists():
                try:
                    yield entry, store.verified(entry)
                    seen.add(entry.sha256)
                except DamagedFile as error:
                    on_damage(error)


def steps_of_runs(config: Config) -> int:
    return sum(entry.steps for entry, _ in _episodes_of_runs(config, lambda _: None))


def _check_alike(own: Interface, theirs: Interface, source: object) -> None:
    differences = {
        "other actions": own.action != theirs.action,
        "other categories": own.words != theirs.words,
        "another env.action_repeat": own.action_repeat != theirs.action_repeat,
        "another use of action masks": own.observation.mask != theirs.observation.mask,
        "other observations, or reads them otherwise": own.observation != theirs.observation,
    }
    for what in filter(differences.get, differences):
        raise BadInput(f"{source} has {what}, so its episodes do not fit", "data.sources")


def fitted_to_sources(request: Request, interface: Interface | None) -> Interface:
    """The environment's interface, or without one the data's. Data that do not fit are refused.

    Ranges that came from first observations may differ by chance, so the first run's hold.
    """
    config = request.config
    for number, source in enumerate(_runs(config)):
        theirs = _stores(source)[0].interface
        interface = interface or replace(theirs, env_id=config.env.id)
        own, other = interface.observation, theirs.observation
        framed = own.crop == other.crop and (own.size == other.size or not config.env.resize)
        if not (number or config.env.read) and framed and interface.fits(theirs):
            interface = replace(interface, observation=replace(other, mask=own.mask))
        _check_alike(interface, theirs, source)
        if config.data.reward_function:
            log.warning("%s keeps its stored rewards: the reward function is for logs", source)
    if not (interface or request.logs):
        raise BadInput("is none, which needs data.sources to learn from", "env.id")
    interface = interface or interface_of(request.logs, config)
    if request.logs:
        for _ in stored_episodes(request.logs, interface, quiet=True):
            pass
    return with_angles(interface, config.data) if config.data.angles else interface


def batches_in(config: Config, logs: list[Log], count: int) -> list[dict[str, Any]]:
    """The `count` imported episodes, in their order, by their sources. All runs are one batch."""
    runs = _runs(config)
    names = [source for source in config.data.sources if source not in runs]
    sizes = [0] * len(names)
    for each, size in zip(logs, stored_counts(logs) if logs else (), strict=True):
        sizes[each.batch] += size
    pairs = zip([", ".join(runs), *names], [count - sum(sizes), *sizes], strict=True)
    return [{"source": name, "episodes": size} for name, size in pairs if size]


def imported(
    config: Config, logs: list[Log], interface: Interface
) -> Iterator[tuple[Entry, bytes]]:
    for store in (store for source in _runs(config) for store in _stores(source)):
        _check_alike(interface, store.interface, store.folder)
    yield from _episodes_of_runs(config, partial(log.warning, "%s; it is left out"))
    if len(_runs(config)) < len(config.data.sources) and not logs:
        raise BadInput("the run's copy is damaged, and the sources are gone", "data.sources")
    for episode in stored_episodes(logs, interface) if logs else ():
        data, steps, total = episode.to_bytes(), len(episode.actions), float(episode.rewards.sum())
        yield Entry("", files.digest(data), steps, steps, total, episode.terminated), data
