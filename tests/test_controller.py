import logging

import numpy as np
import pytest
from support import LEARNS_MATCH, metrics, results, train

import wm
from wm import files
from wm.config.schema import ControllerConfig
from wm.optimisers.cma_es import CmaEs
from wm.paper.dream import Dreamer
from wm.real.intervals import describe
from wm.real.select import choose, ranks, shortlist
from wm.run import pipeline
from wm.run.folder import Run

MATCH = {"env.id": "toy_envs:Match-v0"}
SAME_WORLD = {"collect.seed": 0, "vae.seed": 0, "rnn.seed": 0}


def test_the_pipeline_learns_a_toy_task(match_run):
    learned = results(match_run)
    assert learned["real"]["mean"] > 19 > 9 > learned["random"]["mean"]
    assert learned["dream"]["mean"] == pytest.approx(learned["real"]["mean"], abs=2)
    last = metrics(match_run, "rnn")[-1]
    assert last["validation_latent"] < last["validation_latent_baseline"]
    assert last["validation_reward"] < last["validation_reward_baseline"] / 10


def test_a_pointer_learns_where_to_click(tmp_path):
    settings = LEARNS_MATCH | {
        "env.id": "toy_envs:Target-v0",
        "vae.latent_size": 4,
        "vae.batches": 60,
        "rnn.pointer_grid": [4, 4],
        "rnn.shared_components": True,
        "rnn.learning_rate": 0.01,
        "controller.start": "episode_start",
        "controller.sample_actions": True,
    }
    learned = train(tmp_path, settings)
    assert learned["real"]["mean"] > 15 > 3 > learned["random"]["mean"]


def test_each_generation_and_the_end_are_logged(pixel_run):
    rows = metrics(pixel_run, "controller")
    assert [row["step"] for row in rows] == [1, 2, 3, 4]
    for row in rows:
        assert row["min"] <= row["mean"] <= row["max"]
        assert (
            min(row[k] for k in ("best", "best_std", "cma_mean", "sigma", "dream_steps_per_second"))
            > 0
        )
    (final,), real = metrics(pixel_run, "evaluation"), results(pixel_run)["real"]
    assert all(final[f"eval_{name}"] == real[name] for name in ("min", "max", "mean", "std"))


SAMPLING = {"controller.sample_actions": True}
FORESIGHT = SAMPLING | {"controller.foresight": [1]}
POINTER = {"env.id": "toy_envs:Target-v0", "rnn.pointer_grid": [4, 4], "controller.sigma": 3}
# Another value for each key of the controller, and what else that needs.
EFFECTS = {
    "objective": ("real", {"controller.number_of_samples": 1, "controller.max_generations": 1}),
    "optimiser": ("toy_optimisers:Climber", {}),
    "population_size": (6, {}),
    "sigma": (0.5, SAMPLING),
    "number_of_samples": (2, {}),
    "number_of_evaluations": (2, {}),
    "max_generations": (3, {}),
    "target_return": (1, {}),
    "time_limit": (5, {}),
    "temperature": (0.3, {}),
    "stop_when_total_reward_exceeded": (True, {}),
    "hidden_size": (3, {}),
    "sample_actions": (True, {}),
    "trust": (1, POINTER),
    "start": ("episode_start", {}),
    "warmup": (0, {}),
    "foresight": ([1], {}),
    "foresight_follow": (3, FORESIGHT),
    "foresight_every": (2, FORESIGHT),
    "diagonal_above": (0, {}),
    "candidates_per_task": (3, {}),
    "save_every": (3, {}),
    "validation_candidates": (1, {}),
    "validation_episodes": (1, {}),
}
OF_THE_AGENT = ("learning_rate", "largest_lead", "look_ahead")


@pytest.mark.parametrize("key", [x for x in ControllerConfig.model_fields if x not in OF_THE_AGENT])
def test_every_key_has_an_effect(run, key, monkeypatch):
    """On the evolution's scores, the sizes of its batches, or the candidates that are validated."""
    monkeypatch.setattr("wm.paper.foresight._DREAMS_IN_A_BATCH", 20)
    (value, needs), batches, dream = EFFECTS[key], set(), Dreamer.__call__
    monkeypatch.setattr(Dreamer, "__call__", lambda *a: batches.add(len(a[1])) or dream(*a))

    def observed(settings):
        batches.clear()
        train(run, needs | settings | {"evaluation.episodes": 0, "seed": 1} | SAME_WORLD)
        if key == "candidates_per_task":
            return set(batches)
        candidates = Run(run).summary("selection")["candidates"]
        scores = [row["cma_mean"] for row in metrics(run, "controller")]
        return scores, [(each["generation"], each["real"]["episodes"]) for each in candidates]

    assert observed({}) != observed({f"controller.{key}": value})


def test_sigma_is_the_first_step_size(run):
    train(run, {"controller.sigma": 7})
    assert metrics(run, "controller")[0]["sigma"] == pytest.approx(7, rel=0.2)


def test_a_target_return_stops_evolution(run):
    outcome = train(run, {"controller.target_return": 1})
    assert (outcome["generations"], outcome["stop_reason"]) == (1, "target_return")
    assert train(run, {"controller.target_return": 1e3})["stop_reason"] == "max_generations"


def test_without_validation_no_real_step_is_spent_and_the_last_candidate_is_taken(run):
    outcome = train(run, {"controller.validation_episodes": 0})
    assert (outcome["real_steps"], outcome["chosen_generation"]) == (400, 4)


@pytest.mark.parametrize("episodes", [0, 3])
def test_a_loaded_controller_is_never_replaced_by_a_worse_one(match_run, tmp_path, episodes):
    ruinous = {"controller.sigma": 1e3, "controller.max_generations": 1, "seed": 5}
    settings = MATCH | ruinous | {"controller.validation_episodes": episodes}
    outcome = train(tmp_path, settings, stage="controller", load=match_run)
    assert outcome["controller_sha256"] == results(match_run)["controller_sha256"]
    assert train(tmp_path, settings, from_run=match_run) == outcome


def test_a_loaded_controller_gives_way_to_a_better_one(match_run, tmp_path):
    hardly = {"controller.max_generations": 1, "controller.population_size": 2}
    poor = train(tmp_path, MATCH | hardly, from_run=match_run)
    better = train(tmp_path, MATCH | {"controller.max_generations": 40}, load=tmp_path)
    assert better["real"]["mean"] > poor["real"]["mean"] + 3


def test_a_controller_that_does_not_fit_is_not_loaded(pixel_run, tmp_path):
    with pytest.raises(wm.BadInput, match=r"controller\.hidden_size"):
        train(tmp_path / "a", {"controller.hidden_size": 4}, load=pixel_run)
    with pytest.raises(wm.BadInput, match=r"controller\.sample_actions"):
        train(tmp_path / "a", {"controller.sample_actions": True}, load=pixel_run)
    with pytest.raises(wm.BadInput, match="another world model"):
        train(tmp_path / "b", {"rnn.hidden_size": 4}, load=pixel_run)


def test_a_loaded_controller_brings_its_steps_and_goes_with_its_world_model(pixel_run, tmp_path):
    loaded = train(tmp_path / "a", {"controller.validation_episodes": 0}, load=pixel_run)
    assert loaded["real_steps"] == results(pixel_run)["real_steps"] > 400
    later, fresh = (train(tmp_path / name, {"rnn.hidden_size": 8}) for name in "ab")
    assert later["controller_sha256"] == fresh["controller_sha256"]


@pytest.mark.parametrize("place", ["record_command", "save_findings"])
def test_a_run_that_loads_itself_resumes(run, tmp_path, monkeypatch, place):
    settings = {"controller.validation_episodes": 0, "controller.max_generations": 6}
    undisturbed = train(tmp_path / "other", settings, load=run)

    def interrupt(*_):
        if place == "record_command" or Run(run).summary("selection"):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pipeline, place, interrupt)
        train(run, settings, load=run)
    train(run, settings, load=run)
    assert Run(run).stage("controller").read().digest == (
        Run(undisturbed["run"]).stage("controller").read().digest
    )


def test_a_controller_of_fifty_thousand_weights_runs(run):
    train(run, {"controller.hidden_size": 1800})
    assert files.read_arrays(run / "selection/agent.safetensors")[0]["controller"].size > 50_000


def test_flat_fitness_warns_once_and_goes_on(run, caplog):
    outcome = train(run, {"controller.stop_when_total_reward_exceeded": True})
    assert outcome["generations"] == 4
    assert caplog.text.count("Flat fitness") == 1


def test_nan_ranks_last():
    assert list(ranks(np.array([1, np.nan, -1e30, 2]))) == [1, 3, 2, 0]
    assert choose(np.array([[-5.0, -5], [np.nan, 9]]), first_stays=False) == 0
    search = CmaEs(np.zeros(3), 1.0, 12, 0)
    for _ in range(40):
        x = search.ask()
        search.tell(np.where(x[:, 0] > 1, np.nan, -np.square(x - 3).sum(1)))
    assert search.mean[0] < 1.1 < 2 < search.mean[1]


def test_the_shortlist_is_spread_up_to_the_last():
    assert shortlist([10, 20, 30, 40, 50, 60], 3) == [1, 3, 5]
    assert shortlist([0, 10, 20], 1) == [0, 2]
    assert shortlist([7], 5) == [0]


def advance(search, generations):
    for _ in range(generations):
        search.tell(-np.square(search.ask() - 1).sum(1))
    return search


@pytest.mark.parametrize("diagonal", [False, True])
def test_a_search_over_400_parameters_resumes_exactly(diagonal):
    first, second = (CmaEs(np.zeros(400), 0.3, 8, 0, 300 if diagonal else 400) for _ in range(2))
    state = advance(first, 12).state()
    np.random.seed(99)
    second.restore(state)
    np.testing.assert_array_equal(advance(second, 12).mean, advance(first, 12).mean)


def test_a_search_that_replays_differently_says_so_and_goes_on(caplog):
    state = advance(CmaEs(np.zeros(9), 0.3, 8, 0), 5).state()
    search = CmaEs(np.zeros(9), 0.3, 8, 0)
    with caplog.at_level(logging.WARNING):
        search.restore(state | {"seed": 1, "versions": "cma 0.1"})
    assert "exact resume is impossible: the search was saved with cma 0.1" in caplog.text
    np.testing.assert_array_equal(search.mean, state["mean"])


@pytest.mark.parametrize(
    ("count", "student"), [(2, 12.706), (10, 2.262), (11, 2.228), (100, 1.984)]
)
def test_intervals_use_students_t(count, student):
    values = np.arange(count)
    low, high = describe(values)["ci95"]
    assert (high - low) / 2 == pytest.approx(student * values.std(ddof=1) / count**0.5, rel=2e-3)
