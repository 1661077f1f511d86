"""Whether the controller is better than what it is compared with, in a word and in sentences."""

import math
from typing import Any, NamedTuple

Results = dict[str, Any]

ENOUGH_TO_TELL = 20
"""With fewer episodes, an open result says more of the test than of the controller."""
_TONES = {"better": "good", "unclear": "open", "worse": "bad"}


class Verdict(NamedTuple):
    word: str
    """`better`, `unclear` or `worse`."""
    sentence: str
    failed: bool = False
    """It is unclear after a test that was long enough."""

    @property
    def tone(self) -> str:
        return "bad" if self.failed else _TONES[self.word]


def number(value: float | None) -> str:
    if value is None:
        return "n/a"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"


def measured(*scores: dict[str, Any] | None) -> bool:
    return all(score and None not in score["ci95"] for score in scores)


def with_verdict(results: Results) -> Results:
    """With `verdict` and `gain`. Without a baseline or logs, the gain is over random play."""
    if "real" not in results:
        return results
    gain = results.get("gain") or _gain_over_random_play(results["real"], results["random"])
    return results | {"verdict": verdict(results).word, "gain": gain}


def _gain_over_random_play(real: dict[str, Any], random: dict[str, Any]) -> dict[str, Any]:
    gain: dict[str, Any] = {"mean": None, "ci95": [None, None], "over": "random play"}
    if None not in (real["mean"], random["mean"]):
        gain["mean"] = real["mean"] - random["mean"]
    if measured(real, random):
        half = math.hypot(*(x["ci95"][1] - x["mean"] for x in (real, random)))
        gain["ci95"] = [gain["mean"] - half, gain["mean"] + half]
    return gain


def verdict(results: Results) -> Verdict:
    real, random = results.get("real"), results.get("random")
    if not (real and random):
        return Verdict("unclear", "This run has not met its final test yet.")
    if "logged" in results:
        return _from_logs(results)
    if not real["episodes"] and results.get("faults"):
        sentence = "No episode of the test came to its end. `wm evaluate RUN` makes another."
        return Verdict("unclear", sentence)
    if not real["episodes"]:
        return Verdict("unclear", "The controller was not tested on the real environment.")
    if "baseline" in results:
        return _beside_the_baseline(results)
    own = _beside_random_play(results)
    if own.word == "better" and real.get("breaches"):
        return Verdict("unclear", "The controller beats random play, but breaks a limit.", True)
    return own


def _breaches(player: dict[str, Any]) -> float:
    return float(sum(player.get("breaches", {}).values()))


def _by_the_gain(gain: dict[str, Any], own: dict[str, Any], other: dict[str, Any]) -> Verdict:
    """Limits come before any reward."""
    over = gain["over"]
    if _breaches(own) > _breaches(other):
        word = "worse" if _breaches(own) >= _breaches(other) + 1 else "unclear"
        return Verdict(word, f"The controller breaks limits more often than {over}.")
    if measured(gain) and gain["ci95"][0] > 0:
        return Verdict("better", f"The controller is better than {over}.")
    if measured(gain) and gain["ci95"][1] < 0:
        if _breaches(own) < _breaches(other):
            sentence = f"The controller earns less than {over}, but breaks limits less often."
            return Verdict("unclear", sentence)
        return Verdict("worse", f"The controller is worse than {over}.")
    return Verdict("unclear", f"It is unclear whether the controller is better than {over}.")


def _from_logs(results: Results) -> Verdict:
    untested = "It has never met the real system; `wm evaluate RUN --env ID` tests it."
    if "replayed" not in results:
        return Verdict("unclear", f"Nothing has judged the controller. {untested}")
    own = _by_the_gain(results["gain"], **_as_players(results["replayed"]))
    more = f"More telling logs would help. {results['helpful_data']}"
    if not results["departs"]:
        sentence = "The logs back no departure from the baseline, so the controller is its clone."
        return Verdict("worse" if own.word == "worse" else "unclear", f"{sentence} {more}")
    if own.word != "better":
        return own._replace(sentence=f"{own.sentence} {more}")
    if not results["supported"]:
        sentence = "The controller seems better, but takes the plant where the logs have not been."
        return Verdict("unclear", f"{sentence} {more}")
    if not results["causal"]:
        sentence = (
            "The controller seems better, but only if the logged actions varied at random. If an "
            "operator reacted to something that was not logged, it may be far worse. Give "
            "--dithered if they were random or a test signal, or name the --baseline."
        )
        return Verdict("unclear", sentence)
    return Verdict("better", f"{own.sentence} Models of the held-out logs say so. {untested}")


def _as_players(replayed: dict[str, Any]) -> dict[str, Any]:
    return {"own": replayed["controller"], "other": replayed["baseline"]}


def _beside_the_baseline(results: Results) -> Verdict:
    own = _by_the_gain(results["gain"], results["real"], results["baseline"])
    if own.word == "unclear" and results["real"]["episodes"] < ENOUGH_TO_TELL:
        longer = "The test was short; `wm evaluate RUN` makes a longer one."
        return own._replace(sentence=f"{own.sentence} {longer}")
    return own


def _beside_random_play(results: Results) -> Verdict:
    real, random = results["real"], results["random"]
    if not random["episodes"]:
        sentence = "This run has no episode of random play to compare the controller with."
        return Verdict("unclear", f"{sentence} `wm evaluate RUN` plays both.")
    if measured(real, random):
        low, high = _gain_over_random_play(real, random)["ci95"]
        if low > 0:
            return Verdict("better", "The controller beats random play on the real environment.")
        # A few equal returns have no interval, and may be the bad luck that random play has too.
        unsure = real["ci95"][0] == real["ci95"][1] and real["episodes"] < ENOUGH_TO_TELL
        if high < 0 and not (unsure and real["mean"] >= random["min"]):
            sentence = "The controller does worse than random play on the real environment."
            return Verdict("worse", sentence)
    if min(real["episodes"], random["episodes"]) < ENOUGH_TO_TELL:
        sentence = "The test was too short to tell whether the controller beats random play."
        if results.get("short_test") and (real.get("cut") or random.get("cut")):
            return Verdict("unclear", sentence)  # The remark on the cut has named `wm evaluate`.
        return Verdict("unclear", f"{sentence} `wm evaluate RUN` makes a longer one.")
    sentence = "The controller is not clearly better than random play on the real environment."
    longer = "Where returns vary much, `wm evaluate RUN --episodes 1000` can tell a smaller gain."
    return Verdict("unclear", f"{sentence} {longer}", failed=True)


def evidence(results: Results) -> list[str]:
    """What stands with every verdict: the gain, how episodes went, and the limits broken."""
    lines = []
    if (gain := results.get("gain", {})).get("mean") is not None:
        low, high = map(number, gain["ci95"])
        unit = f"an episode of {gain['steps']:,.0f} steps" if "steps" in gain else "an episode"
        interval = f" (95%: {low} to {high})" * measured(gain)
        lines.append(f"Gain over {gain['over']}: {number(gain['mean'])}{interval} in {unit}.")
    if "logged" in results:
        other = "The baseline" if gain.get("over") == "the baseline" else "The logs' clone"
        pairs = zip(("The controller", other), results.get("replayed", {}).values(), strict=False)
        players = {f"{name}, on the held-out logs": own for name, own in pairs}
    else:
        other = gain.get("over", "").capitalize()
        players = {"The controller": results.get("real"), other: results.get("baseline")}
    lines += [f"{name}: {_conduct(x)}" for name, x in players.items() if x and x.get("length")]
    if breaches := results.get("breaches"):
        lines.append(f"In all of the run's real steps, it broke {_listed(breaches)}.")
    return lines


def _conduct(player: dict[str, Any]) -> str:
    count, breaches = player["episodes"], player.get("breaches")
    text = f"{count:,} episode(s) of {number(round(player['length'], 1))} steps on average, "
    text += f"of which {player['terminated']:,} ended by themselves. "
    return text + (f"It broke {_listed(breaches)}." if breaches else "No limit was broken.")


def _listed(breaches: dict[str, float]) -> str:
    return ", ".join(f"{limit} in {number(steps)} step(s)" for limit, steps in breaches.items())
