"""`results.json`, put together from the stages' summaries, and the table that ends a run."""

from typing import Any

from wm.real.faults import breaches_of, faults_of
from wm.run.folder import Run
from wm.run.lineage import LOOP_STAGES
from wm.run.verdict import Results, number, with_verdict

PLAYERS = ("dream", "real", "baseline", "random", "suggested", "logged")
TALLY = "calls"
"""In a stage of `wm learn`: a file with a byte for each call of `step`."""
_INTERNAL = ("findings", "first_digest")
_ENDING = ("generations", "stop_reason")


def gather(run: Run) -> Results:
    """All that the finished stages know."""
    records = {name: record for name in LOOP_STAGES if (record := run.stage(name).finished())}
    summaries = {name: run.summary(name) for name in LOOP_STAGES}
    results = {key: value for key, value in summaries["evaluation"].items() if key not in _INTERNAL}
    if selection := summaries["selection"]:
        chosen = selection["candidates"][selection["chosen"]]
        results["validation"], results["fitness"] = chosen["real"], chosen["fitness"]
        results["chosen_generation"] = chosen["generation"]
        results["controller_sha256"] = selection["controller_sha256"]
    for stage in ("controller", "loop"):
        results |= {key: value for key, value in summaries[stage].items() if key in _ENDING}
    if loop := summaries["loop"]:
        results["rounds"], results["chosen_round"] = len(loop["rounds"]) - 1, loop["chosen"]
        results["variants"] = loop["rounds"][loop["chosen"]]["variants"]
    if reused := summaries["collect"].get("reused_steps"):
        results["reused_steps"] = reused
    spent = sum(summary.get("real_steps", 0) for summary in summaries.values())
    tallies = [path for name in records if (path := run.stage(name) / TALLY).exists()]
    if tallies and "real" in results:
        results["repeated_steps"] = max(0, sum(path.stat().st_size for path in tallies) - spent)
    results |= faults_of(summaries.values()) | breaches_of(summaries.values())
    return with_verdict(results) | {
        "real_steps": spent,
        "seconds": sum(record.seconds for record in records.values()),
        "stage_seconds": {name: record.seconds for name, record in records.items()},
    }


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{seconds:.1f} s"


def score_rows(results: Results) -> list[tuple[str, dict[str, Any]]]:
    """Where the dream is shorter than some episodes, the real return over its steps is added."""
    rows = [(name, results[name]) for name in PLAYERS if results.get(name, {}).get("episodes")]
    if results.get("method") == "agent" or "logged" in results:
        return [row for row in rows if row[0] != "dream"]  # Nothing could check it.
    early = results.get("same_horizon", {}).get("real")
    if early and early["mean"] != results["real"]["mean"]:
        first = f"first {results['dream']['steps']:,} steps"
        rows[:1] = [(f"dream, {first}", results["dream"]), (f"real, {first}", early)]
    return rows


def remarks(results: Results) -> list[str]:
    """What a reader of the scores must know."""
    lines = []
    if any(results.get(name, {}).get("cut") for name in PLAYERS):
        real, other = results["real"], results.get("baseline") or results["random"]
        name = results["gain"]["over"] if "baseline" in results else "random play"
        why = "the environment declares no time limit. Raise evaluation.time_limit to play them"
        after = f"{results['cut_after']:,} steps"
        if results.get("short_test"):
            why = "the budget leaves the test no more. `wm evaluate` plays them"
            after += " at most"
        lines.append(
            f"{real['cut']} of {real['episodes']} test episodes, and {other['cut']} of {name}, "
            f"were cut after {after}: {why} to their end."
        )
    if (real := results.get("real", {})).get("episodes", 0) > 1 and real["min"] == real["max"]:
        lines.append(
            "Every test episode had the same return. If the environment is deterministic, they "
            "were one episode, which says nothing of other starts."
        )
    if results.get("faults"):
        lines.append(
            f"The environment failed {results['faults']:,} time(s), first {results['first_fault']}"
            ". Each such episode was cut there, and counts in no score."
        )
    if names := results.get("likely_external"):
        lines.append(
            f"No action seems to affect {', '.join(names):.300}. If that is so, name them with "
            "--external, so that dreams replay them from the data."
        )
    if repeated := results.get("repeated_steps"):
        lines.append(f"After interruptions, {repeated:,} more real steps had to be made again.")
    if (reused := results.get("reused_steps")) and "logged" not in results:
        lines.append(f"It also learned from {reused:,} steps that it did not collect itself.")
    return lines


def table(results: Results) -> str:
    rows = score_rows(results)
    width = max((len(name) for name, _ in rows), default=0)
    lines = [f"{'':{width}} {'return':>10} {'95% interval':>24} {'episodes':>9}"] if rows else []
    for name, score in rows:
        mean, interval = number(score["mean"]), " to ".join(map(number, score["ci95"]))
        lines.append(f"{name:{width}} {mean:>10} {interval:>24} {score['episodes']:>9}")
    lines += remarks(results)
    if "real_steps" in results:
        lines.append(f"real steps: {results['real_steps']:,}")
    if "stage_seconds" in results:
        stages = ", ".join(f"{k} {duration(v)}" for k, v in results["stage_seconds"].items())
        lines.append(f"time: {duration(results['seconds'])} ({stages})")
    if "stop_reason" in results:
        length = f"generations: {results['generations']}"
        if "rounds" in results:
            length = f"rounds: {results['rounds']} (the best: {results['chosen_round']}), {length}"
        lines.append(f"{length}, stopped by {results['stop_reason']}")
    for name, score in results.get("variants", {}).items():
        lines.append(f"validation with {name}: {number(score['mean'])}")
    return "\n".join(lines)
