"""Format 1 gave the agent's settings in the sections of the paper's pipeline."""

from collections.abc import Callable
from typing import Any

from wm.config import Config, Layer, layer_of_values, stack, validate
from wm.config.schema import asked_of_the_agent
from wm.run.learn.keys import ALIASES, PER_STEP, SHARED, updates_in_a_round

_USUAL_TEST = 50


def agent_settings(config: Config) -> dict[str, Any]:
    """By their keys of today. Empty unless it is the config of an agent in format 1."""
    if config.method == "agent" or not asked_of_the_agent(config):
        return {}
    old, test = config.flat(), config.evaluation
    values = {name: old[key] for key, name in ALIASES.items() if key not in SHARED}
    for key, name in PER_STEP.items():
        values[name] = updates_in_a_round(old[key], config.loop.round_steps)
    values["long_test"] = test.episodes != _USUAL_TEST or test.amount is not None
    return {f"agent.{name}": value for name, value in values.items()}


def with_mirror_found(layer: Layer, vae_summary: Callable[[], dict[str, Any]]) -> Layer:
    """In format 1, `auto` stood for the mirror that the VAE's stage had found."""
    node = layer["collect", "mirror"]
    if node.value != "auto":
        return layer
    return layer | layer_of_values({"collect.mirror": vae_summary().get("mirror", [])}, node.origin)


def migrated_layer(layer: Layer) -> Layer:
    if layer["method",].value == "agent" or not (settings := agent_settings(validate(layer))):
        return layer
    return stack([layer, layer_of_values(settings | {"method": "agent"}, layer["seed",].origin)])
