"""One contract for each interface, which every implementation must keep. Pools: test_pool.py."""

import json
import re
from dataclasses import replace
from functools import partial
from itertools import islice

import gymnasium
import numpy as np
import pytest
import torch
from support import LEARNS_MATCH, command, config_file, results, train
from test_dream import CPU, dreamer, expected_reward, rules_of
from test_extending import MANUAL, example
from test_models import ACTIONS
from toy_optimisers import Climber

import wm
from wm.config import CollectConfig
from wm.envs import explorer, seeded_env
from wm.gui.observer import GuiObserver
from wm.models import Controllers, Memory, State, Weights
from wm.optimisers.cma_es import CmaEs
from wm.paper import assembly
from wm.paper.dream import RnnDynamics, dream
from wm.paper.forecasts.training import BranchDynamics
from wm.paper.pointer import MapWeighing, PointerDynamics
from wm.paper.starts import DreamNoise
from wm.pool.inline import InlinePool
from wm.real.play import Rules, play
from wm.run.clip import Camera
from wm.run.folder import Run
from wm.run.job import Job
from wm.run.migrations.looking_ahead import LookingAhead
from wm.run.objectives import RealObjective, dream_objective
from wm.run.snapshots import read_snapshot
from wm.run.world import World

GRID = (4, 3)
BOX, CHOICES, POINTS = ACTIONS


def defined(name):
    exec(example(name), names := {})
    return names[name]


def pointing(rnn):
    return PointerDynamics(rnn, 1.0, MapWeighing(1, POINTS).features_of(rnn), None)


@pytest.mark.parametrize(
    ("action", "forecasts", "make"),
    [
        *((action, (), partial(RnnDynamics, temperature=1.0)) for action in ACTIONS),
        (POINTS, (), pointing),
        (CHOICES, (2, 8), BranchDynamics),
    ],
)
@torch.inference_mode()
def test_a_dynamics_follows_the_models_pass_over_the_whole_sequence(action, forecasts, make):
    source, parameters = dreamer(action, rules_of(1, 1.0), forecasts=forecasts)
    rnn, dynamics = source.rnn, make(source.rnn)
    plain = Controllers(source.controller, torch.tensor(parameters))
    features = source.controller.features_of(rnn)

    def policy(state, uniform):
        decision = plain(features(state), uniform)
        seen.append((state.z.clone(), decision.actions))
        return decision

    for seeds in ([1, 2, 3], [4, 5, 6]):  # The second dream must inherit nothing from the first.
        noise, seen = DreamNoise(rnn.shape, seeds, CPU), []
        start, draws = noise.start(source.starts, GRID[0]), list(islice(noise, 6))
        memory = Memory(*(x.flatten(0, 1) for x in start.memory))
        steps = [
            [x.clone() for x in (state.z, state.h, reward, survival)]
            for state, reward, survival in dream(dynamics, policy, start, draws)
        ]
        z, actions = (torch.stack(x, 2).flatten(0, 1) for x in zip(*seen, strict=True))
        whole = rnn(z, actions, memory)
        gumbel, normal, _ = (torch.stack(x, 1) for x in zip(*draws, strict=True))
        drawn = whole.next_latent.sample(gumbel.repeat(4, 1, 1, 1), normal.repeat(4, 1, 1))
        expected = [
            drawn.clamp(rnn.low, rnn.high),
            whole.h,
            expected_reward(whole),
            1 - whole.end_logit.sigmoid(),
        ]
        actual = [torch.stack(x, 2).flatten(0, 1) for x in zip(*steps, strict=True)]
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("action", "forecasts", "ahead"),
    [(BOX, (), False), (POINTS, (), False), (CHOICES, (2, 8), False), (CHOICES, (), True)],
)
def test_features_see_each_state_alike_in_a_dreams_batch_and_alone_in_play(
    action, forecasts, ahead
):
    source, _ = dreamer(action, rules_of(1, 1.0), forecasts=forecasts)
    shape = LookingAhead(6 * 24, action) if ahead else source.controller
    parameters = np.random.default_rng(0).standard_normal((GRID[0], shape.size), np.float32) / 2
    parts = [torch.rand(*GRID, size) for size in (5, *source.rnn.shape.memory)]
    features, before = shape.features_of(source.rnn), [part.clone() for part in parts]

    def outputs(state, weights):
        controllers = Controllers(shape, torch.tensor(weights))
        return controllers(features(state), torch.zeros(state.z.shape[1], 2)).outputs

    together = outputs(State(*parts), parameters)
    assert together.std(1).min() > 0
    for row, column in np.ndindex(GRID):
        alone = outputs(State(*(x[row, column][None, None] for x in parts)), parameters[[row]])
        torch.testing.assert_close(alone[0, 0], together[row, column], rtol=1e-3, atol=1e-3)
    torch.testing.assert_close(parts, before)


@pytest.fixture
def job(match_run):
    run = Run(match_run)
    with InlinePool() as pool:
        yield Job(run, run.config(), pool, CPU, None, World(run))


@pytest.mark.parametrize("name", ["cma", "cma, diagonal", "foresight", "climber", "the manual's"])
def test_an_optimiser_improves_repeats_survives_nan_and_resumes(name, job, monkeypatch):
    monkeypatch.setattr("wm.paper.foresight._DREAMS_IN_A_BATCH", 20)
    size = len(read_snapshot(job.run.path).parameters)

    def make():
        if name == "foresight":
            config = job.config.changed(controller={"foresight": [1], "foresight_every": 8})
            world = (job.world.rnn, job.latents())
            return assembly.optimiser(config, np.zeros(size), *world, job.pool, "cpu")
        kinds = {
            "cma": CmaEs,
            "cma, diagonal": partial(CmaEs, diagonal_above=0),
            "climber": Climber,
        }
        return (kinds.get(name) or defined("CrossEntropy"))(np.zeros(size), 0.1, 16, 7)

    def advance(optimiser, generations):
        for _ in range(generations):
            candidates = np.asarray(optimiser.ask())
            assert candidates.shape == (16, size)
            optimiser.tell(np.append(np.nan, candidates[1:, -3:].sum(1)))
        return optimiser

    global_state = np.random.get_state()[1].copy()
    assert not make().mean.any()
    first, second = advance(make(), 6), make()
    assert first.mean[-3:].sum() > 0.3
    np.testing.assert_array_equal(advance(make(), 6).mean, first.mean)
    plain = np.ndarray | np.generic
    state = first.state().items()
    second.restore(
        {k: x.copy() if isinstance(x, plain) else json.loads(json.dumps(x)) for k, x in state}
    )
    np.testing.assert_array_equal(advance(second, 6).mean, advance(first, 6).mean)
    np.testing.assert_array_equal(np.random.get_state()[1], global_state)


def test_a_job_warms_its_starts_up_once_for_each_model(job):
    first, rnn = job.starts(), job.world.rnn
    assert job.starts() is first
    assert replace(job, config=job.config.changed(seed=99)).starts() is not first
    job.world.rnn = Weights(rnn.shape, {name: x / 2 for name, x in rnn.arrays.items()})
    np.testing.assert_array_equal(job.starts().mean, first.mean)
    assert not np.array_equal(job.starts().memory[0], first.memory[0])


@pytest.mark.parametrize("real", [False, True])
def test_an_objective_gives_each_candidate_the_same_episodes_and_a_broken_one_nan(job, real):
    good = read_snapshot(job.run.path).parameters
    objective = RealObjective(job, good) if real else dream_objective(job)
    returns = objective(np.stack([good, -good, good, good * np.nan]), [1, 2, 3])
    assert returns.shape == (4, 3) and objective.spent > 0
    assert (returns[0] > returns[1] + 5).all() and np.isnan(returns[3]).all()
    np.testing.assert_allclose(returns[0], returns[2], rtol=1e-4)
    np.testing.assert_allclose(objective(good[None], [3], few=True), returns[:1, 2:], rtol=1e-4)


@pytest.mark.parametrize("name", ["gui", "camera"])
def test_an_observer_is_told_every_step_and_changes_nothing(pixel_run, name):
    interface, config, told = read_snapshot(pixel_run).interface, Run(pixel_run).config(), []
    make = GuiObserver if name == "gui" else partial(Camera, interface, False)

    def spied(env):
        observer = make(env)
        see, observer.see = observer.see, lambda *seen: told.append(seen[1]) or see(*seen)
        return observer

    env = seeded_env(config.env)
    policy = explorer(CollectConfig(), interface.action, env)
    (played,) = play([env], Rules(interface, spied, record=True), policy, [3])
    assert told == [None, *played.rewards]
    assert isinstance(played.notes, dict) and not {"return", "steps"} & set(played.notes)
    plain = gymnasium.make(config.env.id)
    frames = [
        plain.reset(seed=3)[0],
        *(plain.step(int(a))[0] for (a,) in played.recorded().actions),
    ]
    np.testing.assert_array_equal(played.recorded().observations["image"], frames)


def test_the_manuals_optimiser_learns_and_resumes(match_run, tmp_path):
    (tmp_path / "cem.py").write_text(text := example("CrossEntropy"))
    assert len(text.splitlines()) < 30
    (name,) = set(re.findall(r"optimiser: (cem:\w+)", MANUAL))
    path = config_file(tmp_path, LEARNS_MATCH | {"controller.optimiser": name, "workers": 1})
    arguments = ("run", "-c", path, "--from", match_run, "--debug", "-o")
    command(*arguments, "resumed", "--set", "controller.max_generations=13", cwd=tmp_path)
    assert "goes on from generation 13" in command(*arguments, "resumed", cwd=tmp_path)[1]
    straight = wm.train(path, tmp_path / "straight", from_run=match_run, debug=True)
    assert results(tmp_path / "resumed")["controller_sha256"] == straight["controller_sha256"]
    assert straight["controller_sha256"] != results(match_run)["controller_sha256"]
    assert straight["real"]["mean"] > 19


@pytest.mark.parametrize("foresight", [[], [1]])
def test_an_optimisers_state_may_use_any_names(run, tmp_path, monkeypatch, foresight):
    monkeypatch.setattr("wm.paper.foresight._DREAMS_IN_A_BATCH", 20)
    own = {"controller.optimiser": "toy_optimisers:Climber", "controller.foresight": foresight}
    train(run, own | {"controller.max_generations": 1})
    assert train(run, own)["fitness"] == train(tmp_path / "straight", own, from_run=None)["fitness"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cmaes", "should be cma, low_rank or module:Class"),
        ("nowhere:Class", "No module named 'nowhere'"),
        ("toy_optimisers:Absent", "has no attribute 'Absent'"),
        ("toy_optimisers:Flat", "is no working optimiser"),
        ("toy_optimisers:Unsaveable", "Generator is not JSON"),
    ],
)
def test_an_optimiser_that_cannot_work_is_refused_before_collecting(tmp_path, name, message):
    with pytest.raises(wm.BadInput, match=f"controller.optimiser: .*{message}"):
        train(tmp_path / "run", {"controller.optimiser": name})
    assert not (tmp_path / "run").exists()
