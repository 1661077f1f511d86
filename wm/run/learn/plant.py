"""A run's plant and baseline, from its config."""

from pathlib import Path
from typing import Any

from wm.agent.modelling import model_shape
from wm.agent.recipe import Recipe
from wm.config import Config
from wm.envs import Interface, Policy
from wm.envs.menu import whole_of
from wm.envs.plant import Plant, plant_of
from wm.errors import BadInput
from wm.logs.encoding import with_columns
from wm.logs.sources import IN_MEMORY
from wm.real.baseline import Resting, UsersController
from wm.real.policy import Translated
from wm.run.snapshots import read_snapshot

_KEY = "plant.baseline"


def plant_in(config: Config, interface: Interface) -> Plant:
    return plant_of(config.plant, with_columns(interface, config.data))


def baseline_in(config: Config, interface: Interface, given: Any = None) -> Policy | None:
    """`given` stands for `IN_MEMORY`. None: the data's own controller stands for it. Where there
    are limits and neither, the plant starts at rest."""
    if not (name := config.plant.baseline):
        return (
            Resting(interface.action) if config.plant.limits and not config.data.sources else None
        )
    if name == IN_MEMORY and given is None:
        raise BadInput("was a Python object, which a run does not store: pass it again", _KEY)
    if Path(name).exists():
        return _of_a_run(name, interface)
    if name != IN_MEMORY and ":" not in name.lstrip("/")[2:]:
        raise BadInput(f"{name} is neither a run, an exported agent nor module:name", _KEY)
    if interface.observation.image_shape:
        raise BadInput("should be a run here: a dream cannot show your code real pictures", _KEY)
    return UsersController(name if given is None else given, with_columns(interface, config.data))


def _of_a_run(path: str, interface: Interface) -> Policy:
    try:
        snapshot = read_snapshot(path)
    except BadInput as error:
        raise BadInput(str(error), _KEY) from None
    own, theirs = snapshot.interface, interface
    sizes = [
        (x.observation.vector_size, x.observation.image_shape, x.observation.mask, x.action_repeat)
        for x in (own, theirs)
    ]
    alike = own.action == theirs.action or (
        whole_of(theirs.action) is theirs.action and whole_of(own.action).size == theirs.action.size
    )
    names = [[name.casefold() for name in x.observation_columns] for x in (own, theirs)]
    if sizes[0] != sizes[1] or not alike or (all(names) and names[0] != names[1]):
        raise BadInput(f"{path} has other observations or actions, or another order of them", _KEY)
    return Translated(snapshot, own.action, theirs.action)


def check_plant(config: Config, interface: Interface, recipe: Recipe, given: Any) -> None:
    plant, settings = plant_in(config, interface), config.plant
    numbers = not (interface.observation.image_shape or interface.render)
    if not numbers:
        for key in filter(vars(plant).get, ("external", "limits")):
            raise BadInput("needs an observation of numbers alone", f"plant.{key}")
    if plant.max_change and model_shape(interface, recipe).kind != "arx":
        message = "needs agent.model arx with its memory, which is the default without pictures"
        raise BadInput(message, "plant.max_change")
    if settings.guarded and config.collect.policy != "auto":
        raise BadInput("does not go with a baseline or a limit", "collect.policy")
    if settings.guarded and not (settings.exploration or config.data.sources):
        raise BadInput("should be above 0, or no step shows what actions do", "plant.exploration")
    if baseline := baseline_in(config, interface, given):
        baseline.start([0])
