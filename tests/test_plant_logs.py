"""From a plant's logs to a verdict, a report and an export."""

import numpy as np
import onnxruntime
import pytest
from support import command, results
from test_c_export import Compiled
from toy_plants import COLUMNS, QUICK, STEPS, Tank, logs, sluggish, true_gain

import wm
from wm.run.snapshots import read_snapshot

ROUNDS = QUICK | {"agent.rounds": 4}
MOST = 0.8


def learn(folder, data, rounds=4, **plant):
    own = QUICK | {"agent.rounds": rounds} | plant.pop("overrides", {})
    return wm.learn(data=data, output=folder, overrides=own, debug=True, **COLUMNS, **plant)


@pytest.fixture(scope="module")
def described(tmp_path_factory):
    """A run with every option, and what its command printed."""
    folder = tmp_path_factory.mktemp("tank")
    logs(0.4).to_csv(folder / "tank.csv", index=False)
    options = [f"--set={k}={x}" for k, x in (ROUNDS | {"logging.report": True}).items()]
    options += ["--observation=level,<b>wanted", "--action=valve", "--reward=reward"]
    options += ["--episode=day", "--action-bounds=0:10", "--external=<b>wanted"]
    options += ["--limit=level<=7", f"--max-change=valve={MOST}", "--baseline=toy_plants:sluggish"]
    out, _ = command("learn", "--data=tank.csv", *options, "--debug", cwd=folder)
    return folder / "runs/tank", out


def test_the_interval_holds_the_true_gain(described):
    run, out = described
    found, true = results(run), true_gain(wm.load(run))
    low, high = found["gain"]["ci95"]
    assert found["verdict"] == "better" and 0 < low < true < high < 2 * true
    assert "verdict: better" in out and "Gain over the baseline" in out
    assert "of which 0 ended by themselves. No limit was broken" in out
    assert not any(line.startswith("dream") for line in out.splitlines())


def test_a_real_test_plays_the_baseline_on_the_same_days(described):
    tested = wm.evaluate(described[0], env=Tank, episodes=12, debug=True)
    assert tested["verdict"] == "better" and tested["real_steps"] == 2 * 12 * STEPS
    lead = tested["real"]["mean"] - tested["baseline"]["mean"]
    assert tested["gain"]["mean"] == pytest.approx(lead)


def test_the_report_has_what_an_engineer_reads(described):
    page = (described[0] / "report.html").read_text()
    titles = ["Response to a step in &lt;b&gt;wanted", "Tracking on the held-out logs"]
    titles += ["Mean move of valve in a step", "Least margin to level&lt;=7"]
    assert [title for title in titles if title not in page] == [] and "<b>wanted" not in page


def test_every_export_keeps_to_the_max_change(described, tmp_path):
    run, _ = described
    seen = np.float32([[4, 6]] * 6 + [[6, 4]] * 6 + [[4.5, 5.5]] * 6)
    wm.export(run, tmp_path / "agent.onnx")
    wm.export(run, tmp_path / "agent.safetensors")
    agent = wm.load(tmp_path / "agent.safetensors")
    compiled = Compiled(run, tmp_path)
    played = [np.ravel([agent.act(row) for row in seen]), compiled.play(seen)[0]]
    session = onnxruntime.InferenceSession(tmp_path / "agent.onnx")
    state, actions = np.zeros((1, session.get_inputs()[1].shape[1]), np.float32), []
    for row in seen:
        inputs = {"observation": row[None], "state": state}
        action, state = session.run(["action", "next_state"], inputs)
        actions.append(action)
    for own in map(np.ravel, [*played, actions]):
        assert 0.99 * MOST < np.abs(np.diff(own.astype(float))).max() <= MOST
        np.testing.assert_allclose(own, played[0], atol=1e-3)
    held, statuses = compiled.play([[np.nan, 5], [4, 6.5]])
    assert statuses == [1, 0] and 0.99 * MOST < held[1] - held[0] <= MOST


def test_without_the_users_word_logs_cannot_say_better(tmp_path):
    found = learn(tmp_path, logs(0.4), rounds=2, external=["<b>wanted"])
    assert found["verdict"] == "unclear" and found["gain"]["ci95"][0] > 0
    sworn = learn(tmp_path, logs(0.4), rounds=2, external=["<b>wanted"], dithered=True)
    low, high = sworn["gain"]["ci95"]
    assert sworn["verdict"] == "better" and low < true_gain(wm.load(tmp_path)) < high
    assert sworn["controller_sha256"] == found["controller_sha256"]


def test_a_gain_over_a_poor_clone_is_no_gain_over_the_logs_controller(tmp_path):
    """The operator is good, and a linear clone cannot follow the set point in these units."""
    data = logs(0.3, act=lambda seen: seen[1:] + 0.5 * (seen[1] - seen[0]))
    data["<b>wanted"] = 1 / (data["<b>wanted"] - 3.9)
    own = {"agent.clone_updates": 1}
    found = learn(tmp_path, data, 3, external=["<b>wanted"], dithered=True, overrides=own)
    assert found["departs"] and found["verdict"] != "better" and found["gain"]["mean"] < 0


def test_logs_that_never_varied_an_action_ask_for_a_test_signal(tmp_path):
    data = logs(0)
    found = learn(tmp_path, data, rounds=2, dithered=True)
    assert found["verdict"] == "unclear"
    assert "±0.5 to 'valve'. Hold each change for 1 to 5 steps" in found["helpful_data"]
    agent, day = wm.load(tmp_path), data[:STEPS]
    actions = np.ravel([agent.act(row) for row in day[COLUMNS["observation"]].values])
    np.testing.assert_allclose(actions, day.valve, atol=0.3)


def test_a_second_batch_shows_what_the_deployment_gained(tmp_path):
    first, second = logs(0.4, range(20)), logs(0.1, range(20, 40), lambda seen: seen[1:])
    files = [tmp_path / "before.csv", tmp_path / "after.csv"]
    for file, batch in zip(files, (first, second), strict=True):
        batch.to_csv(file, index=False)
    own = {"agent.model_first_updates": 5, "logging.report": True}
    found = learn(
        tmp_path / "run", files, 1, baseline=sluggish, limit=["level<=5.5"], overrides=own
    )
    steps = [x[x.index % STEPS < STEPS - 1] for x in (first, second)]
    before, after = found["batches"]
    assert after["gain"]["mean"] == pytest.approx(steps[1].reward.mean() - steps[0].reward.mean())
    assert found["likely_external"] == ["<b>wanted"]
    assert after["gain"]["ci95"][0] > 0 and "gain" not in before
    assert after["breaches"] == {"level<=5.5": (second.level > 5.5)[second.index % STEPS > 0].sum()}
    page = (tmp_path / "run/report.html").read_text()
    assert "after.csv" in page and "--external" in page


BRIEF = {"agent.model_first_updates": 5, "agent.generations": 1, "agent.judges": 2}


def test_a_result_under_other_plant_settings_is_never_taken_over(tmp_path):
    data = logs(0.4, range(10))
    for most in (0.05, 2, 0.05):
        learn(tmp_path, data, 1, max_change={"valve": most}, overrides=BRIEF)
    assert read_snapshot(tmp_path).anchor.shape.max_change == pytest.approx([0.01], rel=0.01)
    for bound in (4, 9, 4):
        found = learn(tmp_path, data, 1, limit=[f"level<={bound}"], overrides=BRIEF)
    assert [*found["replayed"]["baseline"]["breaches"]] == ["level<=4"]


class Fixed:
    def __init__(self, opening):
        self.opening = opening

    def act(self, seen):
        return [self.opening]


def test_a_test_names_its_rival_and_does_not_clip_it_to_the_logs(tmp_path, caplog):
    def again(baseline, folder=tmp_path):
        options = {"output": folder, "overrides": QUICK | BRIEF | {"agent.rounds": 1}}
        columns = COLUMNS | {"action_bounds": []}
        wm.learn(data=logs(0.4, range(10)), baseline=baseline, debug=True, **columns, **options)

    def tested(baseline=None):
        return wm.evaluate(tmp_path, env=Tank, episodes=2, baseline=baseline, debug=True)

    again(Fixed(9))
    assert "give --action-bounds" in caplog.text
    assert tested()["gain"]["over"] == "the baseline's clone"
    assert tested(Fixed(9))["baseline"]["mean"] < tested(Fixed(8))["baseline"]["mean"] - 100
    assert tested("toy_plants:sluggish")["gain"]["over"] == "the baseline"
    with pytest.raises(wm.BadInput, match=r"baseline .* has changed .* opening of Fixed"):
        again(Fixed(5))
    with pytest.raises(wm.BadInput, match="folder that this run would replace"):
        again(tmp_path)
    assert results(tmp_path)["verdict"]
