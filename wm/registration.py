"""Register our environments with Gymnasium as soon as something imports it.

`import wm` does not import it: that takes long, and comes before a command can catch Ctrl-C.
"""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType


def _register(gymnasium: ModuleType) -> None:
    gymnasium.register("wm/Dodge-v0", "wm.envs.dodge:Dodge", max_episode_steps=300)
    gymnasium.register("wm/QtApp-v0", "wm.gui.env:QtAppEnv", max_episode_steps=100)


class _AfterGymnasium:
    """A finder that leaves the finding to the others."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        others = (finder for finder in sys.meta_path if finder is not self and name == "gymnasium")
        spec = next(filter(None, (finder.find_spec(name, None) for finder in others)), None)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_register(module: ModuleType) -> None:
                load(module)
                _register(module)

            spec.loader.exec_module = load_and_register  # type: ignore[method-assign]
        return spec


def register_environments() -> None:
    if "gymnasium" in sys.modules:
        import gymnasium

        _register(gymnasium)
    else:
        sys.meta_path.insert(0, _AfterGymnasium())
