"""The agent as a snapshot, and back."""

import torch

from wm.agent.agent import Agent
from wm.agent.recipe import Recipe
from wm.models import frozen, weights_of
from wm.real.policy import Snapshot


def snapshot_of(agent: Agent) -> Snapshot:
    encoder, model = weights_of(agent.encoder), weights_of(agent.model)
    critic, ensemble = (weights_of(x) if x else None for x in (agent.critic, agent.ensemble))
    controller = (agent.controller, agent.parameters)
    return Snapshot(agent.interface, encoder, model, *controller, critic, ensemble)


def agent_of(snapshot: Snapshot, recipe: Recipe, device: torch.device) -> Agent:
    encoder, model = (frozen(x).to(device) for x in (snapshot.encoder, snapshot.model))
    others = (snapshot.critic, snapshot.ensemble)
    critic, ensemble = (frozen(x).to(device) if x else None for x in others)
    controller = (snapshot.controller, snapshot.parameters)
    return Agent(recipe, snapshot.interface, encoder, model, critic, ensemble, *controller)
