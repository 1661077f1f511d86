"""One-hot entries of the latent. Each is predicted, and dreamt, as one category."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from wm.envs.observations import ObservationCodec

_IMPOSSIBLE = -1e4


def one_hot_places(codec: ObservationCodec, image_latents: int) -> tuple[tuple[int, int], ...]:
    """Where each begins in the latent, and its size."""
    places = []
    for part in codec.parts:
        if part.kind == "categories":
            first = image_latents + codec.places[part.name].start
            for size in part.shape:
                places.append((first, size))
                first += size
    return tuple(places)


class Categories(nn.Module):
    """Its methods take logits and flags `[..., Z]`, and leave the other numbers' alone."""

    members: Tensor
    """`[Z]`: 1 in a one-hot entry."""
    index: Tensor
    """`[G, K]`: each entry's places, filled up with its first."""
    padding: Tensor
    """`[G, K]`: makes those fillers impossible."""
    inverse: Tensor
    """`[Z]`: where each member lies in `index`."""

    def __init__(self, places: Sequence[tuple[int, int]], latents: int) -> None:
        super().__init__()
        self.count = len(places)
        firsts, sizes = torch.tensor(places, dtype=torch.long).view(-1, 2).T
        offsets = torch.arange(max((size for _, size in places), default=1))
        within = offsets < sizes[:, None]
        index = firsts[:, None] + offsets * within
        inverse = torch.zeros(latents, dtype=torch.long)
        inverse[index[within]] = torch.arange(index.numel()).view_as(index)[within]
        members = torch.zeros(latents).index_fill(0, index[within], 1)
        buffers = {"members": members, "index": index, "inverse": inverse}
        for name, value in (buffers | {"padding": _IMPOSSIBLE * ~within}).items():
            self.register_buffer(name, value, persistent=False)

    def _grouped(self, values: Tensor) -> Tensor:
        return values.index_select(-1, self.index.flatten()).unflatten(-1, self.index.shape)

    def _merged(self, others: Tensor, grouped: Tensor) -> Tensor:
        return others.lerp(grouped.flatten(-2).index_select(-1, self.inverse), self.members)

    def chances(self, logits: Tensor) -> Tensor:
        if not self.count:
            return logits.sigmoid()
        return self._merged(logits.sigmoid(), (self._grouped(logits) + self.padding).softmax(-1))

    def drawn(self, raised: Tensor, logits: Tensor, possible: Tensor, normal: Tensor) -> Tensor:
        """`raised`, with one of the `possible` flags raised in each entry."""
        if not self.count:
            return raised
        grouped = self._grouped(logits + _IMPOSSIBLE / 2 * ~possible) + self.padding
        below = grouped.softmax(-1).cumsum(-1)
        uniform = torch.special.ndtr(normal[..., self.index[:, :1]]).clamp(1e-6, 1 - 1e-6)
        reached = (below - uniform * below[..., -1:]).ge_(0)
        return self._merged(raised, reached.diff(prepend=torch.zeros_like(reached[..., :1])))

    def loss(self, logits: Tensor, raised: Tensor) -> Tensor | float:
        """`[...]`: the sum of the entries' cross-entropies."""
        if not self.count:
            return 0.0
        chances = (self._grouped(logits) + self.padding).log_softmax(-1)
        return -(chances * self._grouped(raised) * (self.padding == 0)).sum((-2, -1))
