"""Try a run's models on its validation episodes. Works on whatever stages have finished."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wm.data.episodes import Entry, Episode
from wm.data.sequences import encode
from wm.envs import Interface, Observation
from wm.logs.encoding import with_columns
from wm.models import Model, State, Vae, frozen
from wm.run.folder import Run
from wm.run.world import World, dream_settings
from wm.tools.world_model import open_loop
from wm.tracking.jsonl import read_metrics

_MOST_STEPS = 6000
_MOST_EPISODES = 100
_LONGEST = 300
_STANDS_OUT = 64
_MOST_POINTS = 400
WARMUP = 4


class Evidence:
    def __init__(self, run: Run) -> None:
        self.run, self.config = run, run.config()
        self.world = World.latest(run)
        self.dream = dream_settings(self.config)
        self.rng = np.random.default_rng(0)

    def has(self, stage: str) -> bool:
        """A loop's snapshot has what the stages `vae`, `rnn` and `controller` make."""
        in_snapshot = self.world.round is not None and stage in ("vae", "rnn", "controller")
        return in_snapshot or bool(self.run.stage(stage).finished())

    @property
    def compresses(self) -> bool:
        return self.encoder.shape.learns

    @cached_property
    def rounds(self) -> list[dict[str, Any]]:
        """The scalars that a loop has logged so far."""
        return read_metrics(self.run / "loop")

    @cached_property
    def interface(self) -> Interface:
        return with_columns(self.world.store.interface, self.config.data)

    @cached_property
    def encoder(self) -> Vae:
        return frozen(self.world.vae)

    @cached_property
    def model(self) -> Model:
        return frozen(self.world.rnn)

    @cached_property
    def entries(self) -> list[Entry]:
        entries = self.world.store.split(self.config.collect.validation_share)[1][:_MOST_EPISODES]
        steps = np.cumsum([min(entry.length, _LONGEST) for entry in entries])
        return entries[: np.searchsorted(steps, _MOST_STEPS) + 1]

    def episode(self, entry: Entry) -> Episode:
        """The first steps of an episode."""
        whole, length = self.world.store.read(entry), min(entry.length, _LONGEST)
        seen = {name: array[: length + 1] for name, array in whole.observations.items()}
        ended = whole.terminated and length == entry.length
        return Episode(seen, whole.actions[:length], whole.rewards[:length], ended)

    def decode(self, z: np.ndarray | Tensor) -> Observation:
        return {name: x.numpy() for name, x in self.encoder.decode(torch.as_tensor(z)).items()}

    @cached_property
    def batch(self) -> dict[str, Tensor]:
        """The episodes, padded to one batch for a model's losses, with `mean` and `std` as well."""
        length = min(max(entry.length for entry in self.entries), _LONGEST)
        rows = []
        for entry in self.entries:
            episode = self.episode(entry)
            steps, pad = np.arange(length), (0, length - len(episode.actions))
            posterior = encode(self.encoder, episode.observations)
            mean, std = (np.pad(x, (pad, (0, 0)), "edge") for x in posterior)
            row = {
                "mean": mean,
                "std": std,
                "z": mean + std * self.rng.standard_normal(mean.shape),
                # Past the end come earlier actions again, so that they do not give the end away.
                "action": np.pad(episode.actions, (pad, (0, 0)), "wrap"),
                "reward": np.pad(episode.rewards, pad),
                "valid": steps < len(episode.actions),
                "ended": (steps == len(episode.actions) - 1) & episode.terminated,
                "changed": np.zeros(length),
            }
            rows.append(row)
        return {k: torch.tensor(np.stack([row[k] for row in rows])).float() for k in rows[0]}

    def observations_differ(self) -> bool:
        firsts = (self.episode(entry).observations.values() for entry in self.entries)
        return any((array != array[0]).any() for arrays in firsts for array in arrays)

    def active_latents(self) -> int:
        """Dimensions whose mean varies by a noticeable share of their posterior's noise."""
        seen = self.batch["valid"] > 0
        mean, std = (self.batch[name][:, :-1][seen] for name in ("mean", "std"))
        return int((mean.std(0, correction=0) > 0.3 * std.mean(0)).sum())

    def motion_kept(self) -> float | None:
        """On pixels that just changed and stand out from the usual picture: the share of that
        contrast which the reconstruction has. None when there are too few such pixels."""
        if not self.encoder.shape.image:
            return None
        clips = []
        for entry in self.entries[:8]:
            seen = self.episode(entry).observations
            clips.append({name: x[: min(entry.usable, 50)] for name, x in seen.items()})
        usual = np.median(np.concatenate([clip["image"] for clip in clips]), axis=0)
        error = contrast = count = 0.0
        for clip in clips:
            real = clip["image"].astype(np.float32)
            redrawn = self.decode(encode(self.encoder, clip)[0])["image"]
            moved = np.abs(np.diff(real, axis=0)).max(-1) > _STANDS_OUT
            where = moved & (np.abs(real[1:] - usual).max(-1) > _STANDS_OUT)
            error += float(np.square(redrawn - real)[1:][where].sum())
            contrast += float(np.square(usual - real)[1:][where].sum())
            count += where.sum()
        return 1 - error / contrast if count >= 50 else None

    def _losses(self, **replaced: Tensor) -> dict[str, float]:
        losses = self.model.held_out_losses(self.batch | replaced) | self.model.baselines(
            self.batch
        )
        return {name: float(loss) for name, loss in losses.items()}

    def dynamics_gain(self) -> float:
        """Nats per step by which the model beats repeating the last latent, shrunk as fits best."""
        losses = self._losses()
        return losses["latent_baseline"] - losses["latent"]

    def action_effect(self) -> float:
        """How much the losses rise when the model is given the actions of other steps."""
        actions = self.batch["action"]
        order = torch.tensor(self.rng.permutation(actions.shape[0] * actions.shape[1]))
        true, wrong = (
            self._losses(),
            self._losses(action=actions.flatten(0, 1)[order].view_as(actions)),
        )
        return sum(wrong[name] - true[name] for name in ("latent", "reward", "termination"))

    def open_loop(self, steps: int, temperature: float, warmup: int) -> tuple[Tensor, Tensor]:
        """Dream each episode on its recorded actions, seeing only its first `warmup` + 1 frames.

        Gives the latents `[B, steps + 1, Z]` and the expected rewards `[B, steps]`.
        """
        real, count = self.batch["z"], len(self.entries)
        start = State(real[None, :, 0], *self.model.blank(1, count))
        dreamt = open_loop(self.model, start, self.batch["action"][:, :steps], temperature)
        latents, rewards, alive = [real[:, 0]], [], torch.ones(count)
        for number, step in enumerate(dreamt):
            if number < warmup:
                step.state.z = real[None, :, number + 1]
            latents.append(step.state.z[0])
            rewards.append(alive * step.reward[0])
            alive = alive * step.survival[0]
        return torch.stack(latents, 1), torch.stack(rewards, 1)

    def sampled_states(self, most: int) -> tuple[State, np.ndarray, np.ndarray]:
        """States `[1, N, ...]`, each with its true past, and their episodes and steps."""
        batch = self.batch
        along = self.model.states_along(batch["mean"], batch["action"])
        episodes, steps = self.rng.permutation(np.argwhere(batch["valid"].numpy()))[:most].T
        parts = (part[episodes, steps][None] for part in (along.z, *along.memory))
        return State(*parts), episodes, steps

    def rewards_one_step_ahead(self) -> tuple[np.ndarray, np.ndarray]:
        """Of some steps: the real reward, and the one that the model expected."""
        states, episodes, steps = self.sampled_states(_MOST_POINTS)
        actions = self.batch["action"][episodes, steps].unsqueeze(1)
        (step,) = open_loop(self.model, states, actions, self.dream.temperature)
        return self.batch["reward"][episodes, steps].numpy(), step.reward[0].numpy()

    def real_beside_dream(self, most: int = 32) -> tuple[Observation, Observation]:
        """The longest validation episode, and its open-loop dream."""
        index = max(range(len(self.entries)), key=lambda i: self.entries[i].usable)
        steps = min(most, self.entries[index].usable - 1)
        real = self.episode(self.entries[index]).observations
        latents, _ = self.open_loop(max(steps, 1), self.dream.temperature, WARMUP)
        shown = slice(steps + 1)
        return {k: x[shown] for k, x in real.items()}, self.decode(latents[index, shown])
