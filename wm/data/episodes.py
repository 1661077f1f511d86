"""One compressed file for each episode, and the index of a collection."""

import copy
import io
import math
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from wm import files
from wm.data.facts import facts_of
from wm.envs import Interface
from wm.errors import BadInput

INDEX = "index.json"
FEWEST_EPISODES = 2


@dataclass(frozen=True)
class Episode:
    """T + 1 observations, T actions `[T, A]` and T rewards. A time limit is no termination."""

    observations: Mapping[str, np.ndarray]
    actions: np.ndarray
    rewards: np.ndarray
    terminated: bool
    costs: np.ndarray | None = None
    """T flags for the steps at which the environment reported a cost, if there was any."""

    def to_bytes(self) -> bytes:
        """An `npz` file whose bytes depend on its content alone."""
        arrays = {"action": self.actions, "reward": self.rewards, "terminated": self.terminated}
        arrays |= {} if self.costs is None else {"cost": self.costs}
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, array in {**self.observations, **arrays}.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Episode":
        with np.load(io.BytesIO(data), allow_pickle=False) as archive:
            seen = {name: archive[name] for name in ("image", "vector", "mask") if name in archive}
            steps = (archive["action"], archive["reward"])
            return cls(seen, *steps, bool(archive["terminated"]), archive.get("cost"))


@dataclass(frozen=True, slots=True)
class Entry:
    file: str
    sha256: str
    length: int
    """Decisions."""
    steps: int
    """Calls of the environment's `step`."""
    reward: float
    terminated: bool
    faults: int = 0
    """Of the environment: in its resets, and one that has cut it."""

    @property
    def usable(self) -> int:
        """How many observations count: the one after a termination is often blank."""
        return self.length + (not self.terminated)

    @property
    def identity(self) -> str:
        """The same for episodes that read the same."""
        return self.sha256


Entries = list[Entry]


@dataclass(frozen=True, slots=True)
class Mirrored(Entry):
    """A stored episode, read with left and right swapped."""

    actions: tuple[int, ...] = ()
    """What each action becomes."""

    @property
    def identity(self) -> str:
        return f"{self.sha256} {self.actions}"


def mirrored(episode: Episode, swaps: Sequence[int]) -> Episode:
    """With left and right swapped. `swaps` says what each action becomes. Frames are not copied."""
    image = episode.observations["image"][:, :, ::-1]
    actions = np.array(swaps, np.float32)[episode.actions.astype(int)]
    masks = {k: x[:, list(swaps)] for k, x in episode.observations.items() if k == "mask"}
    return replace(episode, observations={"image": image} | masks, actions=actions)


def check_mirror(mirror: Sequence[int], interface: Interface) -> None:
    if mirror and interface.observation.vector_size:
        message = "can mirror pictures only, and the observation holds a vector"
        raise BadInput(message, "collect.mirror")
    counts = interface.action.categories if interface.action.size == 1 else ()
    if mirror and counts != (len(mirror),):
        wanted = f"{counts[0]} numbers" if len(counts) == 1 else "Discrete actions or env.actions"
        raise BadInput(f"needs {wanted}", "collect.mirror")


@dataclass(frozen=True)
class Index:
    interface: Interface
    episodes: list[Entry]


_INDEX = TypeAdapter(Index)


class EpisodeStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            index = _INDEX.validate_python(files.read_json(folder / INDEX))
        except ValueError:
            raise files.damaged(folder / INDEX, "it is not an index of episodes") from None
        self.interface, self.entries = index.interface, index.episodes
        self.rounds = dict.fromkeys((entry.file for entry in self.entries), 0)
        """The round of a loop in which each file was collected; 0 for this folder's own."""

    def joined(self, rounds: Iterable[tuple[int, Path]]) -> "EpisodeStore":
        """This store with the episodes of later rounds, each given by its number and folder."""
        store = copy.copy(self)
        for number, folder in rounds:
            added = [replace(e, file=str(folder / e.file)) for e in EpisodeStore(folder).entries]
            store.entries = store.entries + added
            store.rounds = store.rounds | dict.fromkeys((entry.file for entry in added), number)
        return store

    def episode_decisions(self, patience: int | None) -> int:
        """The time limit, or the environment's own: a length that it cut twice and never passed."""
        own = [entry for entry in self.entries if not self.rounds[entry.file]]
        longest = max(entry.length for entry in own)
        # A shard's last episode was cut by us, and so may be one that has outlasted our patience.
        inside = (a for a, b in pairwise(own) if a.file.split("-")[0] == b.file.split("-")[0])
        cut = [
            e.length
            for e in inside
            if not (e.terminated or e.faults) and e.steps < (patience or math.inf)
        ]
        return longest if cut.count(longest) > 1 else self.interface.decisions

    @staticmethod
    def write_index(folder: Path, interface: Interface, entries: list[Entry]) -> None:
        files.write_json(folder / INDEX, facts_of(Index(interface, entries)))

    def verified(self, entry: Entry) -> bytes:
        path = self.folder / entry.file
        try:
            data = path.read_bytes()
        except OSError as error:
            raise files.damaged(path, error.strerror) from None
        if files.digest(data) != entry.sha256:
            raise files.damaged(path, "its checksum does not match; training collects it again")
        return data

    def read(self, entry: Entry) -> Episode:
        episode = Episode.from_bytes(self.verified(entry))
        return mirrored(episode, entry.actions) if isinstance(entry, Mirrored) else episode

    def split(self, validation_share: float, mirror: Sequence[int] = ()) -> tuple[Entries, Entries]:
        """Training and validation episodes, the latter spread evenly; neither list is empty.

        An episode of a later round goes by its checksum, so it never changes sides. With
        `mirror`, each training episode is followed by its mirror image.
        """
        check_mirror(mirror, self.interface)
        count = sum(not number for number in self.rounds.values())
        if count < FEWEST_EPISODES:
            seen = f"{count} episode was collected, and training needs at least {FEWEST_EPISODES}"
            advice = "one is held out to validate. Raise collect.steps or lower env.time_limit"
            raise BadInput(f"{seen}: {advice}", "collect.steps")
        held = max(1, int(count * validation_share))
        chosen = {(2 * index + 1) * count // (2 * held) for index in range(held)}
        for index, entry in enumerate(self.entries[count:], count):
            if int(entry.sha256[:8], 16) < validation_share * 16**8:
                chosen.add(index)
        training = [entry for index, entry in enumerate(self.entries) if index not in chosen]
        if mirror:
            pairs = ((e, Mirrored(**asdict(e), actions=tuple(mirror))) for e in training)
            training = [entry for pair in pairs for entry in pair]
        return training, [self.entries[index] for index in sorted(chosen)]
