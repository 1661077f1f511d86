"""The whole agent as one module, from the raw observation to the environment's action."""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from wm.envs import Interface, Menu
from wm.envs.menu import whole_of
from wm.envs.observations import ObservationCodec, Part
from wm.errors import BadInput
from wm.models import Controllers, State, frozen
from wm.real.policy import Snapshot
from wm.tools.export.readings import plausible

STATUS = {"ok": 0, "not_finite": 1, "bad_state": 2, "far_outside": 3}
"""With any but the first, the agent repeats its last action and keeps its memory."""


def _floats(values: object) -> Tensor:
    return torch.tensor(np.array(values), dtype=torch.float32)


def _finite(rows: Tensor) -> Tensor:
    """`[B, 1]`. A NaN is not less than anything."""
    return (rows.flatten(1).abs() < torch.inf).all(1, keepdim=True)


def _box_filter(before: int, after: int) -> Tensor:
    """`[before, after]`: the weights with which Pillow resizes one axis."""
    rows = Image.fromarray(np.eye(before, dtype=np.float32))
    return _floats(rows.resize((after, before), Image.Resampling.BOX))


class _Pixels(nn.Module):
    """As `ObservationCodec.frame`."""

    def __init__(self, codec: ObservationCodec, part: Part) -> None:
        super().__init__()
        assert codec.size
        self.part, self.crop = part, codec.crop or (None,) * 4
        sides = codec.cropped(np.empty(part.image_shape)).shape
        self.rows, self.columns = map(_box_filter, sides[:2], codec.size)
        self.centres, self.widths = _floats(part.centres), _floats(part.widths)

    def forward(self, numbers: Tensor) -> Tensor:
        part, (height, width, _), (top, bottom, left, right) = (
            self.part,
            self.part.image_shape,
            self.crop,
        )
        depth = 1 if part.channels_first or len(part.shape) == 2 else part.shape[-1]
        frames = numbers.unflatten(1, (-1, height, width, depth))
        image = frames.permute(0, 2, 3, 1, 4).flatten(3)[:, top:bottom, left:right]
        if part.widths:
            distance = (image - self.centres) / self.widths
            image = (127.5 + 127.5 * distance / (1 + distance.abs())).round()
        else:
            image = ((image - part.black) * (255 / (part.white - part.black))).round().clamp(0, 255)
        planes = (image.permute(0, 3, 1, 2) @ self.columns + 0.501).floor()
        return (self.rows.T @ planes + 0.501).floor().permute(0, 2, 3, 1)


class Graph(nn.Module):
    """Its state is the model's memory, the last action, and the calls since the last decision.
    With a `max_change`, a last number is 1 once it has given an action, even a held one."""

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__()
        self.interface, codec = snapshot.interface, snapshot.interface.action
        self.encoder, self.model = frozen(snapshot.encoder), frozen(snapshot.model)
        self.anchor = frozen(snapshot.anchor) if snapshot.anchor else None
        self.least, self.greatest = map(_floats, plausible(snapshot))
        self.features = snapshot.controller.features_of(self.model)
        seen = snapshot.interface.observation
        self.controller = Controllers(snapshot.controller, torch.tensor(snapshot.parameters)[None])
        self.pixels = nn.ModuleList(_Pixels(seen, x) for x in seen.parts if x.kind == "image")
        self.is_tied = bool(self.anchor and self.anchor.shape.max_change)
        self.sizes = [*self.model.shape.memory, codec.size, 1 + self.is_tied]
        whole = whole_of(codec)
        self.low, self.high, self.choice = _floats(whole.bounds)
        self.menu = _floats(codec.entries) if isinstance(codec, Menu) else None
        self.order = torch.tensor((whole.bounds[2] == 0).argsort(kind="stable").argsort())
        self.sample = np.asarray(
            codec.to_env(np.zeros(codec.size)) if hasattr(whole, "kind") else np.zeros(whole.size)
        )

    def blank_inputs(self, rows: int) -> tuple[Tensor, Tensor]:
        """An observation and a state, each of zeros."""
        parts = self.interface.observation.parts
        shape: tuple[int, ...] = (sum(part.numbers for part in parts),)
        if len(parts) == 1:
            shape = parts[0].shape if parts[0].kind != "categories" else shape * (shape != (1,))
        return torch.zeros(rows, *shape), torch.zeros(rows, sum(self.sizes))

    def encoded(self, observation: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """What the encoder reads, and `[B, 1]` whether that is far outside the data."""
        parts, pixels = self.interface.observation.parts, iter(self.pixels)
        numbers = observation.reshape(-1, sum(part.numbers for part in parts))
        images, vectors = [], []
        far = torch.zeros_like(numbers[:, :1], dtype=torch.bool)
        for part, own in zip(parts, numbers.split([x.numbers for x in parts], 1), strict=True):
            if part.kind == "image":
                images.append(next(pixels)(own))
            elif part.kind == "vector":
                vectors.append(own)
            else:
                for entry, (start, count) in enumerate(zip(part.offsets, part.shape, strict=True)):
                    matches = own[:, entry, None] == torch.arange(start, start + count)
                    vectors.append(matches.float())
                    far = far | ~matches.any(1, keepdim=True)
        seen = {k: torch.cat(x, -1) for k, x in {"image": images, "vector": vectors}.items() if x}
        if vectors:
            outside = (seen["vector"] < self.least) | (seen["vector"] > self.greatest)
            far = far | outside.any(1, keepdim=True)
        return seen, far

    def for_env(self, action: Tensor) -> Tensor:
        if self.menu is not None:
            values = self.menu[action[:, 0].long()]
        else:
            action = action[:, self.order]
            amounts = self.low / 2 + self.high / 2 + action * (self.high / 2 - self.low / 2)
            values = torch.where(self.choice > 0, self.low + action, amounts).clamp(
                self.low, self.high
            )
        values = values.reshape(-1, *self.sample.shape)
        return values if self.sample.dtype.kind == "f" else values.round().long()

    def forward(self, observation: Tensor, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        edges = np.cumsum([0, *self.sizes]).tolist()
        readable, intact = _finite(observation.unsqueeze(1)), _finite(state)
        state = torch.where(intact, state, 0)
        *memory, last, counts = (state[:, a:b] for a, b in pairwise(edges))
        calls, acted = counts[:, :1], counts[:, -1:]
        numbers = torch.where(observation.abs() < torch.inf, observation, 0)
        encoded, far = self.encoded(numbers)
        z, _ = self.encoder.encode(encoded)
        now = State(z[None], *(x[None] for x in memory))
        seen = self.features(now)
        uniform = torch.zeros(1, self.sizes[-2])
        decision = self.controller(seen, uniform)
        if self.anchor:
            decide = partial(self.controller.shape.decision, uniform=uniform)
            decision = self.anchor.steer(self.model, now, decision.outputs, decide)
        action, outputs = (x[0] for x in decision)
        if self.anchor and self.is_tied:
            action = self.anchor.near(last, acted > 0, action)
        memory = list(self.model.observe(State(z, *memory), action))
        fresh = torch.cat([x for x in (*memory, action) if x.shape[1]], 1)
        sound = intact & _finite(outputs) & _finite(fresh)
        status = torch.where(far, STATUS["far_outside"], STATUS["ok"])
        status = torch.where(sound, status, STATUS["bad_state"])
        status = torch.where(readable, status, STATUS["not_finite"])
        kept = torch.where((calls == 0) & (status == STATUS["ok"]), fresh, state[:, : edges[-2]])
        calls = torch.where(calls + 1 < self.interface.action_repeat, calls + 1, 0)
        after = [kept, calls, torch.ones_like(calls)] if self.is_tied else [kept, calls]
        return self.for_env(kept[:, edges[-3] :]), torch.cat(after, 1), status[:, 0]


def graph_of(snapshot: Snapshot, target: str) -> Graph:
    """`target` names the kind of file, for the refusal of an agent that has no such graph."""
    reasons = {
        "needs its environment's action mask": snapshot.interface.observation.mask,
        "draws its actions at random (controller.sample_actions)": snapshot.controller.sample
        and not snapshot.controller.action.continuous,
        "points at a grid (rnn.pointer_grid)": hasattr(snapshot.controller.action, "grid"),
    }
    for reason in filter(reasons.get, reasons):
        advice = "Export it as .safetensors, for wm.load"
        raise BadInput(f"This agent cannot be exported to {target}: it {reason}. {advice}")
    return Graph(snapshot).eval()


def names_of(interface: Interface) -> dict[str, Any]:
    """What a table called the graph's numbers, and its words. Empty for an environment."""
    names = {
        "observation_columns": interface.observation_columns and interface.observation_names,
        "action_columns": interface.action_columns,
        "categories": dict(interface.words),
    }
    return {kind: own for kind, own in names.items() if own}
