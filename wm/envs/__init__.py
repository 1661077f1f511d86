"""Environments, and the translation between their spaces and the models' arrays."""

from wm.envs.explore import Policy, explorer
from wm.envs.interface import Interface, probe_env
from wm.envs.making import Env, seeded_env
from wm.envs.menu import Menu
from wm.envs.observations import Observation
