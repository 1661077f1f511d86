"""The agent's episodes as one table, whose latents stay on the model's device."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from wm.compute.devices import upload
from wm.data.sequences import CALIBRATION_STEPS, Sequences
from wm.files import Arrays


class Encoded(Sequences):
    """Its `columns` also have a `mark`, which is a hash of the observation, and a `cost`."""

    def __init__(
        self, z: Tensor, columns: Arrays, lengths: np.ndarray, terminated: np.ndarray
    ) -> None:
        super().__init__(columns, lengths, terminated)
        self.z = z
        self.external: list[int] = []
        """The places in a latent that no action affects."""

    def at(self, rows: np.ndarray) -> Tensor:
        """Their latents `[..., Z]`."""
        places = upload(torch.from_numpy(rows.flatten()), self.z.device)
        return self.z.index_select(0, places).unflatten(0, rows.shape)

    def latents(self, rng: Generator, rows: np.ndarray) -> Tensor:
        return self.at(rows)

    def transitions(self, rng: Generator) -> Tensor:
        """With the extremes, so that a model's bounds miss no rare value."""
        pairs = super().transitions(rng)
        pairs[:2] = self.extremes()[: len(pairs), None]
        return pairs

    def extremes(self) -> Tensor:
        """`[2, Z]`. What follows a termination is often blank, and does not count."""
        rows = np.delete(np.arange(len(self.z)), (self.first_rows + self.lengths)[self.terminated])
        parts = map(self.at, np.array_split(rows, -(-len(rows) // CALIBRATION_STEPS)))
        bounds = torch.stack([bound for z in parts for bound in (z.amin(0), z.amax(0))])
        return torch.stack([bounds.amin(0), bounds.amax(0)])
