"""The report and the diagnosis of `wm learn` speak of the agent as it is."""

import base64
import re
import tarfile
from xml.etree import ElementTree

import pytest
from support import ROOT, TINY_LEARN
from test_offline import COLUMNS, logs

import wm
from wm.tracking.charts import COLOURS

BRIEF = {"rnn.batches": 5, "rnn.value_batches": 2, "loop.updates_per_step": 0.01}
BRIEF |= {"controller.max_generations": 1, "loop.generations": 1, "evaluation.episodes": 2}
BRIEF = TINY_LEARN | BRIEF | {"loop.max_rounds": 2}
PICTURES = {"env.resize": [20, 20], "env.time_limit": 60, "agent.encoder_first_updates": 2}
PICTURES |= {"agent.encoder_updates": 1, "agent.encoder_interval": 1, "agent.regression_starts": 64}
SVG = "{http://www.w3.org/2000/svg}"


class Page:
    def __init__(self, run):
        self.problems = wm.diagnose(run)
        html = (run / "report.html").read_text()
        self.headings = re.findall(r"<h2>(.*?)</h2>", html)
        found = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)" alt="([^"]*)"', html)
        self.titles = [title for _, title in found]
        self.charts = [base64.b64decode(data).decode() for data, _ in found]
        labels = re.findall(r"<!-- (.*?) -->", "".join(self.charts))  # A chart's text is drawn.
        self.text = " ".join([re.sub(r'"data:[^"]*"', "", html), *labels, str(self.problems)])

    def check(self, compresses=False):
        assert self.headings[0] == "Learning curve"
        assert not re.findall(r"rnn|cma|vae\.|vae:", self.text, re.I)
        assert compresses == ("Reconstructions" in self.headings)
        for title, chart in zip(self.titles, self.charts, strict=True):
            lines, dots = drawn(chart)
            assert lines or dots, title
            assert len(set(lines)) == len(lines), title


def drawn(chart):
    """The lines and bars, and the number of dots, that a chart has within its axes."""
    lines, dots = [], 0
    for element in ElementTree.fromstring(chart).findall(".//*[@clip-path]"):
        dots += len(element.findall(f"{SVG}use"))
        coloured = any(colour in element.get("style", "") for colour in COLOURS.values())
        if coloured and len(set(points := re.findall(r"[ML] (\S+ \S+)", element.get("d")))) > 1:
            lines.append(tuple(round(float(x), 2) for point in points for x in point.split()))
    return lines, dots


def page_of(run, env, settings=None, **options):
    wm.learn(env, 2000, output=run, overrides=BRIEF | (settings or {}), debug=True, **options)
    return Page(run)


def test_a_vector_run(tmp_path):
    """Its model learns nothing, which is no problem as the critic learns from real steps."""
    page = page_of(tmp_path, "toy_envs:Slider-v0", {"agent.model_rate": 1e-9})
    page.check()
    assert page.titles[:4] == [
        "Real return",
        "Fitness in short dreams",
        "Next observation",
        "Reward",
    ]
    assert "End of the episode" not in page.titles and "The critic" in page.titles
    assert "Trust" in page.titles and "relies on a dreamt step" in page.text
    assert "beats random play" in page.text and page.problems == []


def test_a_repeated_command_makes_the_report_again_only_if_that_would_differ(tmp_path):
    def learn(more=None):
        overrides = BRIEF | {"logging.report": True} | (more or {})
        return wm.learn("toy_envs:Slider-v0", 800, output=tmp_path, overrides=overrides, debug=True)

    page, first = tmp_path / "report.html", learn()
    whole, written = page.read_bytes(), page.stat().st_mtime_ns
    assert learn() == first and page.stat().st_mtime_ns == written
    page.write_bytes(whole[:-100])
    assert learn() == first and page.read_bytes() == whole
    learn({"logging.project": "another-project"})
    assert "another-project" in page.read_text()


def test_a_picture_run_with_a_constant_reward(tmp_path):
    page = page_of(tmp_path, "wm/Dodge-v0", PICTURES)
    page.check(compresses=True)
    assert {"End of the episode", "The encoder"} < set(page.titles) and "Reward" not in page.titles
    assert "Predicted against real reward" not in page.headings
    assert page.problems[0]["stage"] == "encoder"


@pytest.mark.parametrize("later", [{}, {"agent.model": "lstm"}, {"agent.pessimism": 0.5}])
def test_a_diverged_encoder_is_named_and_not_what_learns_from_it(tmp_path, later):
    wild = {"agent.encoder_later_rate": 1e30, "agent.encoder_updates": 4}
    with pytest.raises(wm.RunFailed, match="the encoder's loss became NaN"):
        page_of(tmp_path, "wm/Dodge-v0", PICTURES | wild | later)


def test_a_run_from_logs(tmp_path):
    own = {k: v for k, v in BRIEF.items() if not k.startswith(("env", "collect", "loop.round"))}
    table = logs(lambda _, rng: rng.uniform(-1, 1), 20)
    wm.learn(data=table, output=tmp_path, overrides=own, debug=True, **COLUMNS)
    page = Page(tmp_path)
    page.check()
    assert page.titles[0] == "Fitness in short dreams" and "Real return" not in page.titles


@pytest.mark.parametrize("last", [0, 1])
def test_an_unfinished_run(tmp_path, last):
    def interrupt(figures):
        if figures["round"] == last:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        page_of(tmp_path, "CartPole-v1", callback=interrupt)
    page = Page(tmp_path)
    page.check()
    assert f"<b>{400 + 200 * last}</b> real steps so far" in page.text
    assert "Real beside dream" in page.headings and "Time" not in page.headings


@pytest.mark.parametrize("name", ["angles", "look-ahead"])
def test_a_run_of_format_1(tmp_path, name):
    with tarfile.open(ROOT / "tests/fixtures/format-1-kinds.tar.xz") as archive:
        members = [each for each in archive if each.name.startswith(f"./{name}/")]
        archive.extractall(tmp_path, members, filter="data")
    page = Page(tmp_path / name)
    page.check(compresses=name == "look-ahead")
    assert page.titles[0] == "Real return" and "Time" in page.headings
    assert "Trust in the model" not in page.headings
