"""From logs to a controller, and what is done with it."""

import re

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from agent_parts import fitted, network, sequences
from support import TINY_LEARN, command, results, train
from toy_envs import Slider

import wm
from wm.agent.ensemble import Pessimism, ensemble_shape, fit_ensemble
from wm.agent.recipe import Recipe
from wm.config import layer_of_values
from wm.config.document import Node
from wm.data.episodes import EpisodeStore
from wm.run.learn.request import default_folder, learning_request

SLIDER = "toy_envs:Slider-v0"
COLUMNS = {"observation": ["<b>place", "speed"], "action": "push", "reward": "gain", "episode": "n"}
SMALL = {k: v for k, v in TINY_LEARN.items() if not k.startswith(("env", "collect", "loop"))}
BRIEF = SMALL | {"rnn.batches": 5, "rnn.value_batches": 2, "controller.max_generations": 1}
BRIEF |= {"loop.generations": 1, "loop.max_rounds": 1}


def logs(operator, episodes=80):
    env, rows, rng = Slider(), [], np.random.default_rng(0)
    for number in range(episodes):
        seen, _ = env.reset(seed=number)
        for _ in range(21):
            after, reward, *_ = env.step([push := operator(seen, rng)])
            rows.append([number, *seen, push, reward])
            seen = after
    return pd.DataFrame(rows, columns=["n", *COLUMNS["observation"], "push", "gain"])


@pytest.fixture(scope="module")
def frame():
    return logs(lambda _, rng: rng.uniform(-0.9, 0.9))


@pytest.fixture(scope="module")
def offline_run(tmp_path_factory, frame):
    folder = tmp_path_factory.mktemp("offline")
    frame.to_csv(folder / "plant.csv", sep=";", decimal=",")
    own = SMALL | {"rnn.batches": 500, "loop.max_rounds": 4, "loop.generations": 30}
    options = [f"--set={key}={value}" for key, value in (own | {"logging.report": True}).items()]
    options += ["--observation", "<b>place, speed", "--action=push", "--reward=gain", "--episode=n"]
    out, _ = command("learn", "--data", "plant.csv", *options, "--debug", cwd=folder)
    assert "verdict: unclear. The controller seems better, but only if" in out
    return folder / "runs/plant"


def test_a_controller_from_logs_beats_them_on_the_real_system(offline_run):
    found = results(offline_run)
    assert (found["real_steps"], found["reused_steps"], found["real"]["episodes"]) == (0, 1600, 0)
    with pytest.raises(wm.BadInput, match="name an environment to test on"):
        wm.evaluate(offline_run)
    with pytest.raises(wm.BadInput, match=r"shows 3 number\(s\); the logs had 2"):
        wm.evaluate(offline_run, env="Pendulum-v1", debug=True)
    real = wm.evaluate(offline_run, env=SLIDER, episodes=20, debug=True)["real"]["mean"]
    assert real > found["logged"]["mean"] / 2
    agent = wm.load(offline_run)
    named = agent.act({"Speed": 0, "<b>place": 1})
    agent.reset()
    assert -0.9 <= named == agent.act([1, 0]) < -0.5
    both, _ = agent.predict(pd.DataFrame({"speed": [0, 0], "<b>place": [1, -1]}))
    np.testing.assert_array_equal(both, agent.predict(np.array([[1, 0], [-1, 0]]))[0])
    with pytest.raises(wm.BadInput, match="has no column 'speed'"):
        agent.act({"<b>place": 1})


def test_the_report_speaks_of_the_users_columns(offline_run):
    page = (offline_run / "report.html").read_text()
    assert "<b>place" not in page and "Give --dithered" in page and "<td>push</td>" in page
    row = re.search(r"<td>&lt;b&gt;place</td>(.*?)</tr>", page)[1]
    errors = np.array(re.findall(r"<td>(\S+) \((\S+)\)</td>", row), float)
    assert len(errors) == 4 and (errors[:, 0] < errors[:, 1] / 2).all()


def test_what_if_in_the_users_units(offline_run, frame):
    model, rows = wm.WorldModel(offline_run), frame[21:31]
    answer = model.predict(rows[:3], rows[:2], rows[2:9])
    np.testing.assert_allclose(answer.observations, rows[COLUMNS["observation"]][3:], atol=0.1)
    np.testing.assert_allclose(answer.rewards, rows.gain[2:9], atol=0.2)
    assert 0 < answer.spread[0, 0] < answer.spread[-1, 0] < 0.3
    later = model.predict(rows[:3], rows[:3], rows[3:9].push.tolist())
    np.testing.assert_array_equal(later.observations, answer.observations[1:])
    named = model.predict(
        rows[:3].rename(columns=str.upper), rows[:2].to_dict("records"), rows[2:9]
    )
    np.testing.assert_array_equal(named.observations, answer.observations)
    for future, message in [([5.0], "lie outside"), ([], "and a future"), ([[1, 1]], "do not fit")]:
        with pytest.raises(wm.BadInput, match=message):
            model.predict([[0, 0]], [], future)


def test_the_batched_dream_is_a_vector_environment(offline_run):
    envs = gymnasium.wrappers.vector.RecordEpisodeStatistics(wm.DreamVectorEnv(offline_run, 5))
    first, _ = envs.reset(seed=0)
    steps = [envs.step(np.float32([[-0.9], [0], [0], [0], [0.9]])) for _ in range(21)]
    assert envs.observation_space.contains(first) and len(np.unique(first[:, 0])) > 2
    np.testing.assert_allclose(steps[0][0][::4, 1] - 0.95 * first[::4, 1], [-0.09, 0.09], atol=0.03)
    assert [step[3].all() for step in steps] == [False] * 19 + [True, False]
    assert not steps[20][1].any() and (np.abs(steps[20][0]) < 1.1).all()
    np.testing.assert_array_equal(envs.reset(seed=0)[0], first)


def test_pessimism_puts_a_price_on_actions_that_the_logs_lack():
    rng, recipe = np.random.default_rng(0), Recipe(pessimism=0.5, model_first_updates=300)
    z = rng.normal(size=(20, 51, 2))
    usual = 0.2 * z[:, :-1, :1]
    model = network(2)
    experience = fitted(model, sequences(z, usual, z[:, 1:, 0]), 1)
    ensemble = ensemble_shape(model, recipe).build()
    with torch.no_grad():
        fit_ensemble(ensemble, model, experience, recipe, rng)
    steps = experience.steps(experience.draw(rng, 500))
    term = Pessimism(ensemble, model, recipe.largest_penalty)
    logged, other = (term(steps.state, steps.actions + x, steps.state).mean() for x in (0, 1))
    assert other < -0.1 < logged <= 0


def test_a_run_follows_its_data_and_outlives_them(tmp_path, frame):
    def learn(data, name="run"):
        options = {"output": tmp_path / name, "overrides": BRIEF, "debug": True}
        return wm.learn(data=data, **COLUMNS, **options)

    (file := tmp_path / "log.csv").write_text(frame[:420].to_csv())
    first = learn(file)
    assert learn(frame[:420], "frame")["controller_sha256"] == first["controller_sha256"]
    file.write_text(frame[:630].to_csv())
    assert (second := learn(file))["reused_steps"] == 600
    file.unlink()
    assert learn(file) == second


def test_learning_from_a_run_does_not_replace_it():
    assert default_folder(None, ["runs/plant"]).name == "plant-offline"
    assert default_folder(None, ["old/plant"]).name == "plant"


def test_a_run_as_the_source_is_trained_on_as_long_as_a_table_of_its_size(tmp_path):
    source = tmp_path / "source"
    train(source, {"env.id": SLIDER, "collect.steps": 12_000}, stage="collect")
    own = layer_of_values({"data.sources": [str(source)]}, "")
    request = learning_request(None, Node(None, ""), tmp_path / "run", own, debug=True)
    assert request.config.agent["model_first_updates"] == 12_000 / 12

    store = EpisodeStore(source / "collect")
    (store.folder / store.entries[0].file).write_bytes(b"damaged")
    request = learning_request(None, Node(None, ""), tmp_path / "run", own, debug=True)
    assert request.config.agent["model_first_updates"] == (12_000 - store.entries[0].steps) // 12


def test_it_starts_from_logs_and_goes_on_in_the_environment(tmp_path, frame):
    tally, own = tmp_path / "tally", BRIEF | {"evaluation.episodes": 0}
    options = {"output": tmp_path / "run", "overrides": own | {"env.kwargs.tally": str(tally)}}
    found = wm.learn(SLIDER, 1500, data=frame, debug=True, **COLUMNS, **options)
    assert (
        found["reused_steps"] == 1600
        and found["real_steps"] == len(tally.read_text().split()) < 500
    )
    assert wm.WorldModel(tmp_path / "run").predict(frame[:1], [], frame[:3]).spread.shape == (3, 2)
    with pytest.raises(wm.BadInput, match="has 2 numbers, where 3 are wanted"):
        wm.learn("Pendulum-v1", 2000, data=frame, output=tmp_path / "other", debug=True, **COLUMNS)
    assert not (tmp_path / "other").exists()
