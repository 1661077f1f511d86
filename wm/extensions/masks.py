"""Action masks in dreams: M dreams each state's mask as part of `z`, and no choice breaks it."""

from dataclasses import dataclass

from wm.method.interfaces import Dynamics, Noise, State, Step
from wm.models import ActionShape, Decision


@dataclass
class MaskedDynamics(Dynamics):
    inner: Dynamics
    action: ActionShape

    def start(self, state: State) -> State:
        return self.inner.start(state)

    def step(self, state: State, decision: Decision, noise: Noise) -> Step:
        actions = self.action.within_mask(*decision, state.z)
        return self.inner.step(state, Decision(actions, decision.outputs), noise)
