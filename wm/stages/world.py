"""The episodes and the world model that a stage builds on."""

from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from wm.agent.snapshot import Snapshot, rnn_of, vae_of
from wm.config.schema import CollectConfig
from wm.data.episodes import EpisodeStore
from wm.data.latents import Latents
from wm.models.rnn import RnnShape
from wm.models.vae import VaeShape
from wm.models.weights import Weights, frozen_vae
from wm.run.folder import Run

CACHE = "cache"


def round_folder(run: Run, number: int) -> Path:
    return run / "loop" / f"round-{number:04d}"


def round_snapshot(run: Run, row: dict[str, Any]) -> Snapshot:
    """That of a row of the loop's `rounds`."""
    return Snapshot.read(round_folder(run, row["round"]) / row["snapshot"])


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
        return vae_of(self._run)

    @cached_property
    def rnn(self) -> Weights[RnnShape]:
        return rnn_of(self._run)

    @cached_property
    def losses(self) -> dict[str, float]:
        """The RNN's, on the validation episodes."""
        return dict(self._run.summary("rnn")["validation"])

    def latents(self, settings: CollectConfig, device: torch.device, held_out: bool) -> Latents:
        if held_out not in self._latents:
            entries = self.store.split(settings.validation_share, settings.mirror)[held_out]
            vae = frozen_vae(self.vae).to(device)
            self._latents[held_out] = Latents(self.store, entries, vae, self._run / CACHE)
        return self._latents[held_out]
