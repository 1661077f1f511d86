"""The plants of `plants.py`, each with the conventional controller that runs it today."""

import math
from collections import deque
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box


class Simulated(gymnasium.Env[np.ndarray, np.ndarray]):
    """Its observation has these `columns`, and an episode lasts so many `steps`."""

    columns: tuple[str, ...]
    steps: int

    def __init__(self) -> None:
        self.observation_space = Box(-np.inf, np.inf, (len(self.columns),))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.time = 0
        return np.float32(self.begin()), {}

    def step(self, action: np.ndarray) -> Any:
        self.time += 1
        space = self.action_space
        seen, reward, *ended = self.advance(np.clip(action, space.low, space.high).astype(float))
        return np.float32(seen), float(reward), any(ended), self.time >= self.steps, {}

    def begin(self) -> Any:
        """The first observation."""
        raise NotImplementedError

    def advance(self, action: np.ndarray) -> Any:
        """The next observation, the reward, and where it can end by itself, whether it has."""
        raise NotImplementedError


class PI:
    """On the difference of two columns. Its integral stays within the output's bounds."""

    def __init__(self, plus: Any, minus: Any, gains: Any, start: Any, bounds: Any) -> None:
        self.plus, self.minus, self.gains = plus, minus, gains
        self.start, self.bounds = start, bounds
        self.reset()

    def reset(self) -> None:
        self.integral = np.atleast_1d(self.start).astype(float)

    def act(self, seen: np.ndarray) -> np.ndarray:
        error = seen[self.plus] - seen[self.minus]
        self.integral = np.clip(self.integral + self.gains[1] * error, *self.bounds)
        return np.clip(self.integral + self.gains[0] * error, *self.bounds)


class Reactor(Simulated):
    """A cooled, stirred tank. The coolant acts two samples late, the feed drifts, and above 332 K
    the reaction runs away."""

    columns, steps = ("ca", "temp", "setpoint", "feed_temp"), 300
    action_space = Box(290, 305, (1,))

    def begin(self) -> Any:
        self.tank, self.feed = np.array([0.89, 323.0]), np.array([1.0, 350.0])
        self.setpoint, self.pipe = self.np_random.uniform(0.86, 0.92), deque([299.0, 299.0])
        return self.readings()

    def readings(self) -> Any:
        true = [*self.tank, self.setpoint, self.feed[1]]
        return self.np_random.normal(true, [0.002, 0.2, 0, 0.1])

    def advance(self, action: np.ndarray) -> Any:
        self.pipe.append(action[0])
        coolant, wanted, rng = self.pipe.popleft(), self.setpoint, self.np_random
        ca, temp = self.tank
        for _ in range(20):  # Implicit in the concentration, so that a runaway stays finite.
            speed = 7.2e10 * math.exp(-8750 / temp)
            ca = (ca + 0.01 * self.feed[0]) / (1 + 0.01 * (1 + speed))
            temp += 0.01 * (self.feed[1] - temp + 209.2 * speed * ca + 2.092 * (coolant - temp))
        self.tank = np.array([ca, temp])
        self.feed += [0.01, 0.02] * ([1, 350] - self.feed) + rng.normal(0, [0.001, 0.3])
        self.setpoint = rng.uniform(0.86, 0.92) if rng.random() < 1 / 75 else wanted
        seen = self.readings()
        return seen, -1000 * (seen[0] - wanted) ** 2


class Building(Simulated):
    """A room on a heavy floor, in steps of half an hour. Heat arrives two steps late. It costs the
    price of the hour, and so does each degree below the set point, squared."""

    columns, steps = ("room", "setpoint", "outside", "price", "sine", "cosine"), 240
    action_space = Box(0, 1, (1,))

    def begin(self) -> Any:
        self.room, self.floor, self.weather = 19.0, 21.0, self.np_random.normal(5, 3)
        self.pipe = deque([0.4, 0.4])
        return self.readings()

    def readings(self) -> Any:
        hour, angle = self.time / 2 % 24, self.time * math.tau / 48
        self.setpoint = 21 if 7 <= hour < 22 else 17
        self.price = 3 if 16 <= hour < 21 else 1
        self.outside = self.weather - 3 * math.cos(angle)
        room = self.room + self.np_random.normal(0, 0.05)
        return room, self.setpoint, self.outside, self.price, math.sin(angle), math.cos(angle)

    def advance(self, action: np.ndarray) -> Any:
        self.pipe.append(action[0])
        cost, flow = self.price * action[0], self.floor - self.room
        self.floor += 1.2 * self.pipe.popleft() - 0.12 * flow
        self.room += (
            0.2 * flow + 0.055 * (self.outside - self.room) + self.np_random.normal(0, 0.05)
        )
        self.weather += 0.01 * (5 - self.weather) + self.np_random.normal(0, 0.3)
        discomfort = max(0, self.setpoint - self.room) ** 2
        return self.readings(), -cost - 0.5 * discomfort


class Watched(Simulated):
    """A level whose operator also sees the coming inflow, which the logs lack. There, opening the
    valve seems to raise the level. It lowers it."""

    columns, steps = ("level",), 200
    action_space = Box(-1, 1, (1,))

    def begin(self) -> Any:
        self.level, self.inflow = self.np_random.normal(0, 0.3, 2)
        return (self.level,)

    def advance(self, action: np.ndarray) -> Any:
        self.level = 0.95 * self.level + self.inflow - 0.5 * action[0]
        self.inflow = self.np_random.normal(0, 0.3)
        return (self.level,), -(self.level**2)


class Battery(Simulated):
    """`building-energy-storage-simulation`: a week of a building's load, sun and prices."""

    columns = ("charge", "load", "next_load", "sun", "next_sun", "price", "next_price")
    steps, action_space = 168, Box(-1, 1, (1,))

    def __init__(self) -> None:
        from building_energy_storage_simulation import BuildingSimulation, Environment

        super().__init__()
        self.inner = Environment(BuildingSimulation(), self.steps + 1, 2)

    def begin(self) -> Any:
        self.inner.reset()
        hours = self.inner.data_profile_length - self.steps - 3
        self.inner.building_simulation.start_index = int(self.np_random.integers(hours))
        return self.inner.get_observation()

    def advance(self, action: np.ndarray) -> Any:
        return self.inner.step(action)[:2]


def store_the_surplus(seen: np.ndarray) -> np.ndarray:
    return np.clip([(seen[3] - seen[1]) / 20], -1, 1)


class Process(Simulated):
    """A model of `pcgym`, whose set points change every 50 steps."""

    steps = 200
    model: str
    interval: float
    start: tuple[float, ...]
    setpoints: dict[str, tuple[float, float]]
    """The range of each."""

    def begin(self) -> Any:
        from pcgym import make_env

        wanted = {k: self.np_random.uniform(*x, 5).repeat(50) for k, x in self.setpoints.items()}
        size, space = len(self.columns), self.action_space
        self.inner = make_env(
            {"model": self.model, "N": 250, "tsim": 250 * self.interval, "SP": wanted}
            | {"r_scale": dict.fromkeys(wanted, 100), "normalise_a": False, "normalise_o": False}
            | {"o_space": {"low": np.zeros(size), "high": np.ones(size)}}
            | {"a_space": {"low": space.low, "high": space.high}}
            | {"x0": np.array([*self.start, *(own[0] for own in wanted.values())])}
        )
        return self.inner.reset()[0]

    def advance(self, action: np.ndarray) -> Any:
        seen, reward, *_ = self.inner.step(action)
        noise = [0.002] * len(self.start) + [0] * len(self.setpoints)
        return self.np_random.normal(seen, noise), reward


class Tanks(Process):
    """Four tanks: two pumps hold two levels."""

    model, interval, start = "four_tank", 20, (0.14, 0.12, 0.35, 0.22)
    setpoints = {"h3": (0.25, 0.45), "h4": (0.15, 0.3)}  # noqa: RUF012
    columns, action_space = ("h1", "h2", "h3", "h4", "h3_set", "h4_set"), Box(0.1, 10, (2,))


class Extraction(Process):
    """A column of five stages, whose two flows hold the last stage's concentration."""

    model, interval = "multistage_extraction", 0.05
    start = (0.55, 0.3, 0.45, 0.25, 0.4, 0.2, 0.35, 0.15, 0.3, 0.1)
    setpoints = {"X5": (0.2, 0.4)}  # noqa: RUF012
    columns = (*(f"{phase}{stage}" for stage in range(1, 6) for phase in "XY"), "X5_set")
    action_space = Box(np.float32([5, 10]), np.float32([500, 1000]))


class Motor(Simulated):
    """`gym-electric-motor`'s current control of a DC motor. It trips at a current of 1."""

    columns, steps, action_space = ("current", "reference"), 200, Box(-1, 1, (1,))

    def __init__(self) -> None:
        import gym_electric_motor

        super().__init__()
        self.inner = gym_electric_motor.make("Cont-CC-PermExDc-v0", visualization=()).unwrapped
        self.place = self.inner.state_names.index("i")

    def begin(self) -> Any:
        (state, reference), _ = self.inner.reset(seed=int(self.np_random.integers(2**31)))
        return state[self.place], reference[0]

    def advance(self, action: np.ndarray) -> Any:
        (state, reference), reward, tripped, *_ = self.inner.step(action)
        return (state[self.place], reference[0]), reward, tripped


def synchronous() -> Any:
    """`Cont-CC-PMSM-v0` as it comes. Entry 0 is its state, and entry 1 the two references. It trips
    when the length of the currents 0/5 and 0/6 passes 1."""
    import gym_electric_motor

    return gym_electric_motor.make("Cont-CC-PMSM-v0", visualization=(), disable_env_checker=True)
