"""Find out from the episodes which numbers are angles of joints that turn all the way round.

Simulators count such an angle on through many turns, or let it jump at a full one. Its spread is
then so wide that a small network can hardly tell one pose from another, and what it learns in one
turn is lost in the next. A cosine and a sine have neither fault.
"""

import numpy as np
import torch
from torch import Tensor

from wm.data.episodes import EpisodeStore
from wm.extensions.feedforward.probe import PROBE_STEPS, held_out_errors
from wm.extensions.feedforward.standardiser import on_circles
from wm.models import ActionShape

_FEWEST_STEPS, _MOST_STEPS = 200, 4 * PROBE_STEPS
_NEARLY_A_TURN, _LONGEST_STEP = 5.0, 1.0
"""In radians. A speed has as wide a range, but an impact makes it jump."""
_MOST_SUSPECTS = 8
_GAIN, _UNEXPLAINED = 1.3, 0.03
"""By how much an error must be divided, and the share of a variance that must be explained."""


def _steps(store: EpisodeStore) -> tuple[Tensor, ...]:
    """Vectors, actions, the vectors' changes and rewards, each `[N, ...]` and shuffled."""
    parts, count, rng = [], 0, np.random.default_rng(0)
    for index in rng.permutation(len(store.entries)):
        episode, usable = store.read(entry := store.entries[index]), entry.usable
        vectors, taken = episode.observations["vector"][:usable], slice(usable - 1)
        outcomes = (np.diff(vectors, axis=0), episode.rewards[taken, None])
        parts.append((vectors[taken], episode.actions[taken], *outcomes))
        if (count := count + usable - 1) >= _MOST_STEPS:
            break
    rows = rng.permutation(count)[:PROBE_STEPS]
    return tuple(torch.tensor(np.concatenate(x)[rows]).float() for x in zip(*parts, strict=True))


def find_angles(store: EpisodeStore) -> tuple[int, ...]:
    """The places in the vector whose cosine and sine predict a step better than they do."""
    if not store.interface.observation.vector_size:
        return ()
    vectors, actions, changes, rewards = _steps(store)
    if len(vectors) < _FEWEST_STEPS:
        return ()
    turned = torch.atan2(changes.sin(), changes.cos())  # A jump by a full turn is no step.
    longest, spans = turned.abs().quantile(0.99, 0), vectors.amax(0) - vectors.amin(0)
    plausible = (spans > _NEARLY_A_TURN) & (longest > 0) & (longest < _LONGEST_STEP)
    suspects = [x for x in (longest / spans).argsort().tolist() if plausible[x]][:_MOST_SUSPECTS]
    if not suspects:
        return ()
    action = ActionShape(store.interface.action.size, store.interface.action.categories)
    changes[:, suspects] = turned[:, suspects]

    def errors(angles: list[int]) -> Tensor:
        others = [place for place in range(len(spans)) if place not in angles]
        inputs = [vectors[:, others], on_circles(vectors[:, angles]), action.one_hot(actions)]
        return held_out_errors(torch.cat(inputs, 1), torch.cat([changes, rewards], 1))

    kept, on_circle = suspects, errors(suspects)
    for place in reversed(suspects):  # One that fails is gone, or two copies would both fail.
        on_line = errors(rest := [other for other in kept if other != place])
        if not _better(on_circle, on_line):
            kept, on_circle = rest, on_line
    # A wheel's turns stand in for its place, and so seem to matter, until that is on a line again.
    # The last to fail has met the present ones already.
    for place in [other for other in suspects if other not in kept][1:]:
        if _better(with_it := errors([*kept, place]), on_circle):
            kept, on_circle = [*kept, place], with_it
    return tuple(sorted(kept))


def _better(errors: Tensor, others: Tensor) -> bool:
    return _somewhere_better(errors, others) and not _somewhere_better(others, errors)


def _somewhere_better(errors: Tensor, others: Tensor) -> bool:
    return bool((others > torch.maximum(_GAIN * errors, errors + _UNEXPLAINED)).any())
