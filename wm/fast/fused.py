"""The RNN's step by the C kernels, on the CPU. It computes what `Eager` does."""

import torch
from torch import Tensor
from torch.nn import functional

from wm.fast.layout import OUTCOMES, Kernels, Matrices
from wm.fast.stages import SILU, Stages, dense, fetch, new_rows, run, stage, store
from wm.fast.tile import Tile, TiledWorld
from wm.models.rnn import LOG_STD_RANGE, MdnRnn

_GROUP = 8
"""Components, as in `lstm.c`."""


def _tiled(matrices: Matrices) -> TiledWorld:
    shape = matrices.rnn.shape
    tile, logits = Tile(shape), slice(OUTCOMES, OUTCOMES + shape.heads[0])
    head, table = matrices.head[: logits.stop], _components(matrices, logits.stop)
    step = dense(matrices.input[:, 1:], matrices.input[:, 0], tile.for_input[1:], tile.layer, SILU)
    step += dense(matrices.gates, torch.zeros(len(tile.gates)), tile.for_gates, tile.gates)
    step += stage("remember", shape.hidden, tile.gates, tile.c, tile.h)
    step += dense(head[:, :-1], head[:, -1], tile.h, tile.head[: logits.stop]) + tile.outcome()

    chosen, log_std = new_rows(shape.draws), new_rows(shape.latents)
    scores = (tile.head[logits], tile.gumbel)
    step += stage("choose_component", shape.gaussians, shape.draws, *scores, chosen)
    sizes = (*table.shape[:2], shape.hidden, shape.draws)
    step += stage("follow_component", *sizes, table, chosen, tile.h, tile.z, log_std)
    return TiledWorld(tile, step + with_noise(tile, log_std, matrices.rnn, matrices.noise_scale))


def _components(matrices: Matrices, first: int) -> Tensor:
    """The table of `follow_component`, from the head's rows from `first` on."""
    rows = matrices.head[first:].view(2, *matrices.keep.shape, -1)
    rows = torch.cat([rows, matrices.keep.expand(2, -1, -1)[..., None]], -1)
    groups = functional.pad(rows, (0, 0, 0, 0, 0, -rows.shape[1] % _GROUP))
    return groups.unflatten(1, (-1, _GROUP)).permute(3, 1, 4, 0, 2).contiguous()


def with_noise(tile: Tile, log_std: Tensor, rnn: MdnRnn, scale: Tensor) -> Stages:
    """The next `z`, from its mean, which is in its place."""
    rows = (log_std, tile.normal, tile.z)
    return stage("add_noise", len(tile.z), *LOG_STD_RANGE, rnn.low, rnn.high, scale, *rows)


class Fused(Kernels):
    """Its `step` is for dreams that have parts in Python. Others take it `tiled`."""

    def __init__(self, matrices: Matrices, grid: tuple[int, int]) -> None:
        super().__init__(matrices, grid)
        self._world, self._before, self._after = _tiled(matrices), Stages(), Stages()
        tile, buffers = self._world.tile, self.buffers
        for name in ("action", "z", "h", "c"):
            rows, whole = getattr(tile, name), getattr(buffers, name)
            self._before += fetch(rows, buffers.by_dream(whole), "prf")
            self._after += Stages() if name == "action" else store(rows, whole)
        self._after += store(tile.head[:OUTCOMES], buffers.head[:OUTCOMES])

    def tiled(self) -> TiledWorld:
        return self._world

    def advance(self, gumbel: Tensor, normal: Tensor) -> None:
        tile, step, _ = self._world
        noise = fetch(tile.gumbel, gumbel.flatten(0, 1), "fr") + fetch(tile.normal, normal, "fr")
        run(self.buffers.grid, 1, self._before + noise, step, self._after)
