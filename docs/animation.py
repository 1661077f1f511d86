"""Draw a run's agent at play, beside the dream of the same actions: animation.py RUN FILE.gif."""

import sys
from contextlib import closing

import numpy as np
import torch
from PIL import Image

from wm.data.pictures import grid
from wm.data.sequences import encode
from wm.envs.making import make_env
from wm.gui.observer import GuiObserver
from wm.models import State
from wm.real.play import Rules, play
from wm.real.policy import ControllerPolicy
from wm.run.folder import Run
from wm.run.snapshots import read_snapshot
from wm.run.world import dream_settings
from wm.tools.world_model import open_loop

DECISIONS, DREAM, ZOOM, COLOURS, MILLISECONDS = 96, 8, 3, 128, 60


@torch.no_grad()
def real_and_dreamt(run: Run) -> np.ndarray:
    """`[T, 2, H, W, C]`. Each dream starts from the real past, and then sees no frame."""
    config, snapshot = run.config(), read_snapshot(run.path)
    policy, interface = ControllerPolicy(snapshot), snapshot.interface
    rules = Rules(interface, GuiObserver, DECISIONS * interface.action_repeat, record=True)
    with closing(make_env(config.env)) as env:
        episode = next(play([env], rules, policy, [0])).recorded()
    z = torch.from_numpy(encode(policy.encoder, episode.observations)[0])[None]
    actions = torch.from_numpy(episode.actions).float()[None]
    along, dreamt = policy.model.states_along(z[:, :-1], actions), []
    for first in range(0, actions.shape[1], DREAM):
        start = State(*(x[None, :, first] for x in (along.z, *along.memory)))
        own = actions[:, first : first + DREAM]
        steps = open_loop(policy.model, start, own, dream_settings(config).temperature)
        dreamt += [step.state.z[0] for step in steps]
    redrawn = policy.encoder.decode(torch.cat(dreamt))["image"].numpy()
    return np.stack([episode.observations["image"][1:], redrawn], 1)


if __name__ == "__main__":
    pairs = real_and_dreamt(Run.open(sys.argv[1]))
    frames = np.stack([grid([pair]) for pair in pairs]).repeat(ZOOM, 1).repeat(ZOOM, 2)
    palette = Image.fromarray(np.vstack(frames)).quantize(COLOURS)
    first, *others = (
        Image.fromarray(x).quantize(palette=palette, dither=Image.Dither.NONE) for x in frames
    )
    first.save(sys.argv[2], save_all=True, append_images=others, duration=MILLISECONDS, loop=0)
