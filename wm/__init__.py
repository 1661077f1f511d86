"""Train controllers by evolution inside learned world models."""

import gymnasium

gymnasium.register("wm/Dodge-v0", "wm.envs.dodge:Dodge", max_episode_steps=300)
gymnasium.register("wm/QtApp-v0", "wm.envs.qt.env:QtAppEnv", max_episode_steps=100)
