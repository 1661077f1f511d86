"""The tester that learns: it evolves its policy in the model's dreams as it goes."""

import numpy as np

from wm.gui.screen import Action, Screen
from wm.gui.tester.dream import act, dream
from wm.gui.tester.model import WorldModel
from wm.gui.tester.session import Event
from wm.seeds import Purpose, generator

MONKEY = np.array([0.0, 0.0, -2.0])
"""The weights that evolution starts from: they prefer what was tried least, and nothing else."""

_AT_FIRST, _EVERY = 20, 8
"""A generation follows each of the first steps, and then one step in so many."""
_PAIRS, _DREAMS, _DREAM_STEPS = 4, 4, 12
_SIGMA, _RATE, _DECAY = 1.0, 5.0, 0.03


class Learner:
    def __init__(self, seed: int, statements: int) -> None:
        self.model, self.weights = WorldModel(statements), MONKEY.copy()
        self._seed, self._events = seed, 0

    def choose(self, actions: list[Action], rng: np.random.Generator) -> Action:
        numbers = np.array([self.model.number(action) for action in actions])
        chosen = act(self.model.world(numbers.tolist()), self.weights, rng)
        return actions[rng.choice(np.flatnonzero(numbers == chosen))]

    def learn(self, event: Event) -> None:
        self.model.learn(event)
        self._events += 1
        if event.screen is not None and (self._events < _AT_FIRST or self._events % _EVERY == 0):
            self._evolve(event.screen)

    def _evolve(self, screen: Screen) -> None:
        """One generation of an evolution strategy with mirrored mutations."""
        rng = generator(self._seed, Purpose.DREAM, self._events)
        world = self.model.world([self.model.number(action) for action in screen.actions])
        mutations = _SIGMA * rng.standard_normal((_PAIRS, len(self.weights)))
        candidates = self.weights + np.concatenate([mutations, -mutations])
        fitness = dream(world, candidates, _DREAMS, _DREAM_STEPS, rng)
        better = np.log((fitness[:_PAIRS] + 1e-9) / (fitness[_PAIRS:] + 1e-9)).clip(-1, 1) / 2
        self.weights = self.weights + _RATE * better @ mutations / _PAIRS
        self.weights += _DECAY * (MONKEY - self.weights)
