"""From a snapshot back to the agent."""

import torch

from wm.agent.agent import Agent
from wm.agent.encoders import placed
from wm.agent.recipe import Recipe
from wm.envs.plant import Plant
from wm.models import frozen
from wm.real.policy import Snapshot


def agent_of(snapshot: Snapshot, recipe: Recipe, device: torch.device, plant: Plant) -> Agent:
    return Agent(
        recipe,
        snapshot.interface,
        placed(frozen(snapshot.encoder), device),
        frozen(snapshot.model).to(device),
        frozen(snapshot.critic).to(device) if snapshot.critic else None,
        frozen(snapshot.ensemble).to(device) if snapshot.ensemble else None,
        snapshot.controller,
        snapshot.parameters,
        plant=plant,
        anchor=frozen(snapshot.anchor).to(device) if snapshot.anchor else None,
    )
