"""Small environments for the tests. Workers import them as `toy_envs:Name-v0`."""

import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

import wm


class Counter(gymnasium.Env):
    """Its frames, vectors and rewards spell out the step and the action that led to them."""

    def __init__(self, tally=None):
        self.tally = tally
        self.action_space = spaces.Discrete(5)
        image, vector = spaces.Box(0, 255, (8, 8, 3), np.uint8), spaces.Box(0, 99, (3,))
        self.observation_space = spaces.Dict({"image": image, "vector": vector})

    def observe(self, action):
        image = np.full((8, 8, 3), self.t, np.uint8)
        return {"image": image, "vector": np.array([self.t, action, self.end], np.float32)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.end, self.seed = 0, int(self.np_random.integers(3, 16)), seed
        return self.observe(0), {}

    def step(self, action):
        self.t += 1
        if self.tally:
            with Path(self.tally).open("a") as file:
                file.write(f"{self.seed} {os.getpid()}\n")
        return self.observe(action), 10.0 * self.t + action, self.t == self.end, False, {}


class Match(gymnasium.Env):
    """Pays for the action that matches the cue. The options take away one thing to learn each."""

    def __init__(self, scale=1.0, shift=0.0, deaf=False, noisy=False, hazard=0.0, cliff=None):
        self.scale, self.shift, self.deaf, self.noisy = scale, shift, deaf, noisy
        self.hazard, self.cliff = hazard, cliff
        self.action_space, self.observation_space = spaces.Discrete(3), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.streak = int(self.np_random.integers(3)), 0
        return self.cue, {}

    def step(self, action):
        reward = float((0 if self.deaf else action) == self.cue)
        self.streak = self.streak + 1 if reward else 0
        if self.cliff and self.streak >= self.cliff:
            reward = -5.0
        if self.noisy:
            reward = self.np_random.normal()
        self.cue = (self.cue + 1) % 3
        ended = self.np_random.random() < self.hazard
        return self.cue, self.shift + self.scale * reward, ended, False, {}


class SelfTruncating(Match):
    """Keeps a time limit of its own. With `after`, only play that scored that much meets it."""

    def __init__(self, after=0, early=0.0):
        super().__init__()
        self.after, self.early = after, early

    def reset(self, **options):
        self.steps = self.score = 0
        return super().reset(**options)

    def step(self, action):
        observation, reward, *_ = super().step(action)
        self.steps, self.score = self.steps + 1, self.score + reward
        over = self.steps >= 20 or (self.steps == 2 and self.np_random.random() < self.early)
        return observation, reward, over and self.score < self.after, over, {}


class Noise(Match):
    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Box(-9, 9, (3,), np.float64)

    def reset(self, **options):
        super().reset(**options)
        return self.np_random.normal(size=3), {}

    def step(self, action):
        return self.np_random.normal(size=3), *super().step(action)[1:]


class Slider(gymnasium.Env):
    """Push a mass to the middle and hold it there. `blind` hides its speed."""

    def __init__(self, blind=False, tally=None):
        self.seen, self.tally = 1 if blind else 2, tally
        self.action_space = spaces.Box(-1, 1, (1,))
        self.observation_space = spaces.Box(-np.inf, np.inf, (self.seen,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.seed = self.np_random.uniform(-1, 1, 2) * [1, 0.2], seed
        return self.state[: self.seen].copy(), {}

    def step(self, action):
        if self.tally:
            with Path(self.tally).open("a") as file:
                file.write(f"{self.seed}\n")
        self.state[0] += self.state[1]
        self.state[1] = 0.95 * self.state[1] + 0.1 * action[0]
        return self.state[: self.seen].copy(), -abs(self.state[0]), False, False, {}


class Wheel(gymnasium.Env):
    """It shows a milestone, its angle and its speed. `weight` pulls one side of it down, and
    `rope` pays for each turn. With a `goal`, the milestone goes with the turns, and is paid for."""

    def __init__(self, weight=0.05, wraps=False, copies=1, rope=0, goal=None):
        self.weight, self.wraps, self.copies, self.rope = weight, wraps, copies, rope
        self.goal = goal
        self.action_space = spaces.Box(-1, 1, (1,))
        self.observation_space = spaces.Box(-np.inf, np.inf, (3 * copies,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-1, 1, 3) * [20, np.pi if self.wraps else 20, 0.2]
        if self.goal is not None:
            self.state[0] = self.state[0] / 2 + self.state[1]
        return np.tile(self.state, self.copies), {}

    def step(self, action):
        place, angle, speed = self.state
        speed = 0.9 * speed + 0.05 * action[0] + self.weight * np.sin(angle)
        angle = (angle + speed + np.pi) % (2 * np.pi) - np.pi if self.wraps else angle + speed
        self.state = np.array([place + speed / 2, angle, speed])
        cost = abs(speed if self.goal is None else place - self.goal)
        return np.tile(self.state, self.copies), self.rope * angle - cost, False, False, {}


class Patience(gymnasium.Env):
    """Action 1 pays 1 at once. Action 0 waits, and the third wait in a row pays 6."""

    def __init__(self):
        self.action_space, self.observation_space = spaces.Discrete(2), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.waited = 0
        return 0, {}

    def step(self, action):
        reward = 1.0 if action else 6.0 * (self.waited == 2)
        self.waited = 0 if action else (self.waited + 1) % 3
        return self.waited, reward, False, False, {}


class Recall(gymnasium.Env):
    """It deals a card and tosses a coin, and pays for naming the card before."""

    action_space = spaces.Discrete(3)
    observation_space = spaces.MultiDiscrete([3, 2])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.before, self.seen = None, self.np_random.integers([3, 2])
        return self.seen, {}

    def step(self, action):
        reward = float(action == self.before)
        self.before, self.seen = self.seen[0], self.np_random.integers([3, 2])
        return self.seen, reward, False, False, {}


class Faulty(Match):
    """Fails at its 30th step: once, with `once` naming a file to remember that by, or always."""

    def __init__(self, fault=None, once=None, children=None, reads=None):
        super().__init__()
        self.fault, self.once, self.steps = fault, once, 0
        Path("litter.ini").write_text("left by the environment")
        if reads:
            Path(reads).read_text()
        if children:
            sleep = [sys.executable, "-c", "import time; time.sleep(600)"]
            pids = [subprocess.Popen(sleep, start_new_session=own).pid for own in (False, True)]
            with Path(children).open("a") as file:
                file.write("".join(f"{pid}\n" for pid in [os.getpid(), *pids]))

    def first_time(self):
        try:
            Path(self.once).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def step(self, action):
        self.steps += 1
        observation, reward, *rest = super().step(action)
        reward += 0.01 * (random.random() + np.random.rand())
        if self.fault and self.steps >= 30 and (not self.once or self.first_time()):
            if self.fault == "raise":
                raise ValueError("the pole fell over")
            if self.fault == "refuse":
                raise wm.RunFailed("the licence server is down")
            if self.fault == "hang":
                time.sleep(600)
            if self.fault == "nan":
                return observation, float("nan"), *rest
            os.kill(os.getpid(), getattr(signal, self.fault))
        return observation, reward, *rest


OBSERVATIONS = {
    "rgb": spaces.Box(0, 255, (30, 50, 3), np.uint8),
    "grey": spaces.Box(0, 255, (84, 84), np.uint8),
    "channels_first": spaces.Box(0, 1, (3, 17, 9), np.float32),
    "unbounded_image": spaces.Box(-np.inf, np.inf, (16, 16, 1)),
    "huge_vector": spaces.Box(-1e9, 1e9, (5,), np.float64),
    "scalar": spaces.Box(0, 1e-6, ()),
    "discrete": spaces.Discrete(4, start=-1),
    "nested": spaces.Dict(
        eye=spaces.Box(0, 255, (12, 12, 3), np.uint8),
        rest=spaces.Tuple(
            [spaces.Box(0, 1, (20, 10)), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)]
        ),
    ),
    "text": spaces.Text(5),
}
ACTIONS = {
    "box": spaces.Box(np.float32([-1e-3, 5, 7]), np.float32([0.1, 1e6, 7])),
    "matrix": spaces.Box(-2, 3, (2, 2), np.float64),
    "integers": spaces.Box(-3, 3, (2,), np.int8),
    "discrete": spaces.Discrete(3, start=-5),
    "multi_discrete": spaces.MultiDiscrete([2, 5], start=[1, -2]),
    "multi_binary": spaces.MultiBinary(3),
    "unbounded": spaces.Box(-np.inf, np.inf, (1,)),
    "tuple": spaces.Tuple([spaces.Box(1, 4, (2,)), spaces.Discrete(2, start=3)]),
    "dict": spaces.Dict(
        amount=spaces.Box(0, 5, ()),
        inner=spaces.Tuple([spaces.MultiBinary(2), spaces.Box(-9, 0, (1,))]),
        kind=spaces.Discrete(3),
    ),
    "text": spaces.Text(3),
}


class Spaces(gymnasium.Env):
    """Shows samples of any observation space, and refuses an action outside its action space."""

    def __init__(self, observation="discrete", action="discrete"):
        self.observation_space, self.action_space = OBSERVATIONS[observation], ACTIONS[action]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return (
            self.observation_space.sample(),
            float(spaces.flatten(self.action_space, action).sum()),
            False,
            False,
            {},
        )


class Sized(Spaces):
    def __init__(self, numbers, actions, discrete):
        self.observation_space = spaces.Box(-1, 1, (numbers,))
        self.action_space = spaces.Discrete(actions) if discrete else spaces.Box(-1, 1, (actions,))


class Target(gymnasium.Env):
    """Pays for pointing at a square that jumps between two places when it is hit."""

    def __init__(self):
        self.observation_space = spaces.Box(0, 255, (16, 16, 3), np.uint8)
        self.action_space = spaces.Box(0, 16, (2,))

    def frame(self):
        frame = np.zeros((16, 16, 3), np.uint8)
        frame[self.y : self.y + 4, self.x : self.x + 4] = 255
        return frame

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.y = 12, 4
        return self.frame(), {}

    def step(self, action):
        hit = 0 <= action[0] - self.x < 4 and 0 <= action[1] - self.y < 4
        if hit:
            self.x, self.y = 12 - self.x, 12 - self.y
        return self.frame(), float(hit), False, False, {}


gymnasium.register("SelfTruncating-v0", SelfTruncating)
for kind in (Counter, Match, Noise, Slider, Wheel, Patience, Recall, Faulty, Spaces, Sized, Target):
    gymnasium.register(f"{kind.__name__}-v0", kind, max_episode_steps=20)


def witness(state, actions, after):
    """A reward term of 0, which adds its process to the file that `WITNESS` names."""
    with Path(os.environ["WITNESS"]).open("a") as file:
        file.write(f"{os.getpid()}\n")
    return 0 * actions[..., 0]


class Metered(gymnasium.Env):
    """Keep a number at 0. Each call of `step` adds a line to the file `meter`: its episode's seed.

    It declares no time limit, and cuts itself after `length` steps. The calls whose numbers are in
    `kills` end the process `victim`: the `worker` that it runs in, or the `command` above that.
    """

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    action_space = spaces.Box(-1, 1, (1,))
    observation_space = spaces.Box(-50, 50, (1,))

    def __init__(self, meter, length=None, hazard=0, kills=(), victim=None, render_mode=None):
        self.meter, self.length, self.hazard = Path(meter), length, hazard
        self.kills, self.victim, self.render_mode = kills, victim, render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps, self.seed = self.np_random.uniform(-3, 3), 0, seed
        return np.float32([self.place]), {}

    def step(self, action):
        with self.meter.open("a") as file:
            file.write(f"{self.seed:10}\n")
            number = file.tell() // 11
        if number in self.kills:
            os.kill(os.getppid() if self.victim == "command" else os.getpid(), signal.SIGKILL)
            time.sleep(60)
        self.steps += 1
        self.place = 0.95 * self.place + float(action[0])
        ended = self.np_random.random() < self.hazard
        return np.float32([self.place]), -abs(self.place), ended, self.steps == self.length, {}

    def render(self):
        return np.full((8, 8, 3), 100 + 4 * self.place, np.uint8)


class Unreliable(Metered):
    """Each call has this `chance` of the `fault`. `purposes` are those of the seeds that may fail.

    Nothing fails before `after` calls of `step`, nor while the file `mended` exists.
    """

    def __init__(
        self,
        meter,
        fault,
        chance,
        purposes=(0, 1, 2),
        after=0,
        mended="",
        length=20,
        render_mode=None,
    ):
        super().__init__(meter, length, render_mode=render_mode)
        self.fault, self.chance, self.purposes = fault, chance, purposes
        self.after, self.mended = after, mended

    def fails(self, *faults):
        calls = self.meter.stat().st_size // 11 if self.meter.exists() else 0
        if self.fault not in faults or calls < self.after or Path(self.mended).is_file():
            return False
        if self.seed >> 27 not in self.purposes or self.np_random.random() >= self.chance:
            return False
        with self.meter.with_suffix(".faults").open("a") as file:
            file.write(f"{self.seed}\n")
        if self.fault in ("step", "reset", "render"):
            raise OSError("the sensor is unplugged")
        return True

    def reset(self, **options):
        seen, info = super().reset(**options)
        return seen * np.nan if self.fails("reset", "first") else seen, info

    def step(self, action):
        seen, reward, *rest = super().step(action)
        if self.fails("step") or (self.steps != self.length and self.fails("observation")):
            seen = seen * np.nan  # After the last step of a scored episode, nothing would read it.
        return seen, -np.inf if self.fails("reward") else reward, *rest

    def render(self):
        self.fails("render")
        return super().render()
