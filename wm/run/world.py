"""The episodes and the world model that a stage builds on."""

from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from wm.config import CollectConfig
from wm.data.episodes import EpisodeStore
from wm.data.latents import Latents
from wm.real.policy import Snapshot
from wm.models import RnnShape, VaeShape, Weights, frozen
from wm.run.folder import CACHE, Run
from wm.run.snapshots import BEST, read_snapshot, read_weights


def round_folder(run: Run, number: int) -> Path:
    return run / "loop" / f"round-{number:04d}"


def round_snapshot(run: Run, row: dict[str, Any]) -> Snapshot:
    """That of a row of the loop's `rounds`."""
    return read_snapshot(round_folder(run, row["round"]) / row["snapshot"])


class World:
    """Each part is read from the run's first three stages when it is needed, unless it was set."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._latents: dict[bool, Latents] = {}

    @classmethod
    def latest(cls, run: Run) -> "World":
        """After a loop: all stored episodes, and the models of the snapshot that it chose."""
        world = cls(run)
        if summary := run.summary("loop"):
            world.add_rounds(summary["stored_rounds"])
            chosen = summary["rounds"][summary["chosen"]]
            snapshot = round_snapshot(run, chosen)
            world.vae, world.rnn, world.losses = snapshot.vae, snapshot.rnn, chosen["losses"]
        return world

    def add_rounds(self, numbers: list[int]) -> None:
        self.store = self.store.joined((n, round_folder(self._run, n) / "collect") for n in numbers)

    @cached_property
    def store(self) -> EpisodeStore:
        return EpisodeStore(self._run / "collect")

    @cached_property
    def vae(self) -> Weights[VaeShape]:
        return read_weights(self._run.output("vae", BEST), VaeShape)

    @cached_property
    def rnn(self) -> Weights[RnnShape]:
        return read_weights(self._run.output("rnn", BEST), RnnShape)

    @cached_property
    def losses(self) -> dict[str, float]:
        """The RNN's, on the validation episodes."""
        return dict(self._run.summary("rnn")["validation"])

    def mirror(self, settings: CollectConfig) -> list[int]:
        """`auto` is settled once, where V is first trained."""
        return self._run.summary("vae")["mirror"] if settings.mirror == "auto" else settings.mirror

    def latents(self, settings: CollectConfig, device: torch.device, held_out: bool) -> Latents:
        if held_out not in self._latents:
            entries = self.store.split(settings.validation_share, self.mirror(settings))[held_out]
            vae = frozen(self.vae).to(device)
            self._latents[held_out] = Latents(self.store, entries, vae, self._run / CACHE)
        return self._latents[held_out]
