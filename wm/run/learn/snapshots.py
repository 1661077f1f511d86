"""The agent as a snapshot, and back."""

import torch

from wm.agent.agent import Agent
from wm.agent.recipe import Recipe
from wm.models import frozen, weights_of
from wm.real.policy import Snapshot


def snapshot_of(agent: Agent) -> Snapshot:
    return Snapshot(
        agent.interface,
        weights_of(agent.encoder),
        weights_of(agent.model),
        agent.controller,
        agent.parameters,
        weights_of(agent.critic) if agent.critic else None,
        weights_of(agent.ensemble) if agent.ensemble else None,
    )


def agent_of(snapshot: Snapshot, recipe: Recipe, device: torch.device) -> Agent:
    return Agent(
        recipe,
        snapshot.interface,
        frozen(snapshot.encoder).to(device),
        frozen(snapshot.model).to(device),
        frozen(snapshot.critic).to(device) if snapshot.critic else None,
        frozen(snapshot.ensemble).to(device) if snapshot.ensemble else None,
        snapshot.controller,
        snapshot.parameters,
    )
