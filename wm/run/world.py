"""The episodes and the world model that a stage builds on."""

from functools import cached_property
from typing import Any, NamedTuple

import torch

from wm.config import CollectConfig, Config
from wm.data.episodes import EpisodeStore
from wm.data.latents import Latents
from wm.models import VaeShape, Weights, frozen
from wm.run.folder import CACHE, Run
from wm.run.history import best_so_far, collected_rounds, round_folder
from wm.run.learn.keys import recipe_of
from wm.run.snapshots import BEST, read_weights, round_snapshot


class DreamSettings(NamedTuple):
    temperature: float
    horizon: int


def dream_settings(config: Config) -> DreamSettings:
    """Those of evolution's dreams, in either method."""
    if config.method == "agent":
        recipe = recipe_of(config)
        return DreamSettings(recipe.temperature, recipe.horizon)
    return DreamSettings(config.controller.temperature, config.controller.time_limit)


class World:
    """Each part is read from the run's first three stages when it is needed, unless it was set."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.round: int | None = None
        """That of the loop's snapshot, if the models are one's."""
        self._latents: dict[bool, Latents] = {}

    @classmethod
    def latest(cls, run: Run) -> "World":
        """After a loop: all stored episodes, and the models of the snapshot that it chose.

        A run of `wm learn` has no others, so while it is unfinished, its best so far counts.
        """
        world, summary = cls(run), run.summary("loop")
        if summary:
            chosen, stored = summary["rounds"][summary["chosen"]], summary["stored_rounds"]
        elif not run.summary("rnn") and (chosen := best_so_far(run)):
            stored = collected_rounds(run)
        else:
            return world
        world.add_rounds(stored)
        snapshot = round_snapshot(run, chosen)
        world.vae, world.rnn, world.losses = snapshot.encoder, snapshot.model, chosen["losses"]
        world.round = chosen["round"]
        return world

    def add_rounds(self, numbers: list[int]) -> None:
        self.store = self.store.joined((n, round_folder(self._run, n) / "collect") for n in numbers)

    @cached_property
    def store(self) -> EpisodeStore:
        return EpisodeStore(self._run / "collect")

    @cached_property
    def vae(self) -> Weights[VaeShape]:
        return read_weights(self._run.output("vae", BEST))

    @cached_property
    def rnn(self) -> Weights[Any]:
        return read_weights(self._run.output("rnn", BEST))

    @cached_property
    def losses(self) -> dict[str, float]:
        """The RNN's, on the validation episodes."""
        return dict(self._run.summary("rnn")["validation"])

    def latents(self, settings: CollectConfig, device: torch.device, held_out: bool) -> Latents:
        if held_out not in self._latents:
            entries = self.store.split(settings.validation_share, settings.mirror)[held_out]
            vae = frozen(self.vae).to(device)
            self._latents[held_out] = Latents(self.store, entries, vae, self._run / CACHE)
        return self._latents[held_out]
