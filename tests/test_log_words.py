"""Categories in words, and angles, from a table to an agent."""

import logging

import numpy as np
import pandas as pd
import pytest
from log_tables import COLUMNS, STEPS, account, logs_of, plant
from test_offline import BRIEF, SLIDER

import wm
from wm.config import Config
from wm.data.episodes import EpisodeStore
from wm.logs.encoding import interface_of, stored_episodes
from wm.logs.sources import read_logs

PLANT = plant()
PLANT["mode"] = np.select([PLANT.flow < 130, PLANT.flow < 170], ["low", "normal"], "high")
PLANT["heater"] = np.where(PLANT.valve > 0.5, "ON", "OFF")
WORDY = COLUMNS | {"observation": ["mode", "temp"], "action": ["heater", "valve"]}


def test_words_are_one_hot_as_an_observation_and_a_choice_as_an_action():
    logs = logs_of(PLANT, **WORDY)
    interface = interface_of(logs, Config(data=WORDY | {"action_bounds": [-1, 1]}))
    assert interface.observation_names == ["mode=high", "mode=low", "mode=normal", "temp"]
    assert str(interface.action) == "Tuple(Discrete(2), Box(-1.0, 1.0, (), float64))"
    first, *_ = stored_episodes(logs, interface)
    expected = pd.get_dummies(PLANT["mode"]).assign(temp=PLANT.temp)[:50].to_numpy("f")
    np.testing.assert_array_equal(first.observations["vector"], expected)
    np.testing.assert_array_equal(first.actions[:, 0], PLANT.heater[:49] == "ON")


def test_sources_share_their_words_whichever_each_has():
    whole = account(PLANT, **WORDY)
    assert account(*(x for _, x in PLANT.groupby("batch", sort=False)), **WORDY) == whole
    with pytest.raises(wm.BadInput, match="'mode' holds words in other sources"):
        logs_of(PLANT[:300], PLANT[300:].assign(mode=1), **WORDY)


def test_letter_case_and_missing_values_make_no_categories():
    frame = PLANT.copy()
    frame.loc[[10, 20], "heater"] = ["n/a", frame.heater[20].lower()]
    found = account(frame, **WORDY)
    assert found["categories"]["heater"] == ("OFF", "ON") and found["steps"] == STEPS - 2
    gears = PLANT.assign(mode=np.resize(["F", "N", "F", "N", "R"], len(PLANT)))
    assert account(gears, **WORDY)["categories"]["mode"] == ("F", "N", "R")
    with pytest.raises(wm.BadInput, match="Categories may have 32 words"):
        logs_of(PLANT.assign(mode=[f"tag{n}" for n in PLANT.index]), **WORDY)


def test_a_reward_function_sees_the_words():
    settings = Config(data=WORDY | {"reward": None}).data
    (log,) = read_logs([PLANT], settings, lambda seen, action, _: seen[1] * (action[0] == "ON"))
    expected = PLANT.temp * (PLANT.heater == "ON")
    np.testing.assert_array_equal(log.episodes[0].rewards, expected[:49])


def test_an_agent_takes_and_gives_words(tmp_path, caplog):
    with caplog.at_level(logging.INFO, "wm"):
        wm.learn(data=PLANT, output=tmp_path, overrides=BRIEF, debug=True, angles="temp", **WORDY)
    assert caplog.messages[0] == "data: 600 rows give 588 steps in 12 episode(s)"
    assert EpisodeStore(tmp_path / "collect").interface.observation.angles == (3,)
    wm.export(tmp_path, tmp_path / "agent.safetensors")
    agent = wm.load(tmp_path / "agent.safetensors")
    heater, valve = agent.act(["low", 20.5])
    agent.reset()
    assert heater in ("ON", "OFF") and agent.act({"temp": 20.5, "mode": "LOW"}) == (heater, valve)
    actions, _ = agent.predict(pd.DataFrame({"temp": 20.5, "mode": ["low", "high"]}))
    assert actions[0] == (heater, pytest.approx(valve)) and actions[1][1] != actions[0][1]
    with pytest.raises(wm.BadInput, match="'mode' should be one of high, low, normal; got 'hot'"):
        agent.act(["hot", 20.5])
    model = wm.WorldModel(tmp_path)
    by_name = model.predict(PLANT[:1], [], PLANT[:2]).observations
    seen, future = (PLANT[WORDY[role]].values.tolist() for role in ("observation", "action"))
    np.testing.assert_array_equal(model.predict(seen[:1], [], future[:2]).observations, by_name)


def test_logs_beside_an_environment_name_its_angles_but_no_words(tmp_path):
    options = {"overrides": BRIEF | {"evaluation.episodes": 0}, "debug": True, "data": PLANT}
    with pytest.raises(wm.BadInput, match="'heater' holds the words OFF, ON"):
        wm.learn(SLIDER, 1500, output=tmp_path, **options, **COLUMNS | {"action": "heater"})
    with pytest.raises(wm.BadInput, match="no column 'flw'; did you mean 'flow'"):
        wm.learn(SLIDER, 1500, output=tmp_path, angles="flw", **options, **COLUMNS)
    wm.learn(SLIDER, 1500, output=tmp_path, angles="flow", **options, **COLUMNS)
    assert EpisodeStore(tmp_path / "collect").interface.observation.angles == (1,)
