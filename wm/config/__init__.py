"""Experiment configs: the schema, and reading files as people write them."""

from wm.config.layers import Layer, layer_of_values, stack, validate
from wm.config.loading import ConfigSource, frozen_defaults, load
from wm.config.schema import CollectConfig, Config, ControllerConfig, EnvConfig, LoopConfig
