"""Tell the terminal and the trackers how each round went."""

import logging
from contextlib import suppress

import psutil

from wm.run.job import Job
from wm.run.loop.rounds import Summary
from wm.run.results import duration, number
from wm.run.stage import StageFolder
from wm.tracking.jsonl import read_metrics

log = logging.getLogger(__name__)


def _memory() -> int:
    """Resident bytes of this process and of all that it has started."""
    total, own = 0, psutil.Process()
    for process in (own, *own.children(recursive=True)):
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def _values(learned: Summary, collected: Summary | None, scored: Summary) -> dict[str, float]:
    values = {
        "validation_return": scored["real"]["mean"],
        "dream_return": learned["dream"]["mean"],
        "fitness": learned["fitness"]["mean"],
        "evaluator_steps_per_second": scored["real_steps"] / scored["seconds"],
        "evaluator_wait_seconds": scored["waited"],
        "memory_gb": _memory() / 1e9,
    }
    variants = enumerate(scored["variants"].values(), 1)
    values |= {f"variant_{n}_return": score["mean"] for n, score in variants}
    values |= {f"validation_{k}": learned["losses"][k] for k in ("latent", "reward", "termination")}
    values |= learned.get("scalars", {})
    if collected and collected["real_steps"]:
        values |= {
            "collected_return": collected["return"],
            "rescored_fitness": learned["rescored"]["mean"],
            "actor_steps_per_second": collected["real_steps"] / collected["seconds"],
            "actor_wait_seconds": collected["waited"],
            "learner_updates_per_second": learned["updates_per_second"],
            "learner_wait_seconds": learned["waited"],
            "dream_steps_per_second": learned["dream_steps_per_second"],
        }
    return {name: value for name, value in values.items() if value is not None}


class Monitor:
    def __init__(self, job: Job, stage: StageFolder) -> None:
        self._job, self._validation = job, "n/a"
        self.told_to_stop = False
        self._told = {row.get("round") for row in read_metrics(stage.path)}
        self._bar = job.progress("loop", 0, "rounds")

    def expect(self, done: int, rounds_left: int, seconds_left: float) -> None:
        self._seconds_left = seconds_left
        self._bar.total, self._bar.n = done + rounds_left, done
        self._bar.bar_format = (
            "{l_bar}{bar}| {n}/{total} rounds [ETA " + duration(seconds_left) + "]"
        )
        self._bar.refresh()

    def report(
        self, row: Summary, learned: Summary, acted: Summary | None, scored: Summary
    ) -> None:
        if row["round"] in self._told:
            return
        values = _values(learned, acted, scored)
        values |= {"round": row["round"], "eta_seconds": self._seconds_left}
        offline = self._job.config.offline
        self._job.tracker.scalars("loop", row["round" if offline else "real_steps"], values)
        if callback := self._job.callback:
            figures = {"real_steps": row["real_steps"], "validation_return": None} | values
            answer = callback(figures)
            self.told_to_stop |= answer is not None and not answer
        if offline:
            self._bar.set_description_str(f"fitness {number(values.get('fitness'))}", refresh=False)
            return
        real, dream = (number(values.get(key)) for key in ("validation_return", "dream_return"))
        line = f"round {row['round']}, {row['real_steps']:,} real steps: real {real}, dream {dream}"
        if self._job.config.loop.validation_share:  # Its rounds are many and short.
            self._validation = real if row["returns"] else self._validation
            status = f"{row['real_steps']:,} real steps, validation return {self._validation}"
            self._bar.set_description_str(status, refresh=False)
            if row["returns"]:
                log.info("%s, %s left", status, duration(self._seconds_left))
            return
        if acted:
            line += (
                "\n  a second: {actor_steps_per_second:,.0f} actor steps, "
                "{learner_updates_per_second:,.0f} updates, {dream_steps_per_second:,.0f} dream "
                "steps, {evaluator_steps_per_second:,.0f} evaluator steps"
                "\n  waited: actors {actor_wait_seconds:.1f} s, "
                "learner {learner_wait_seconds:.1f} s; memory {memory_gb:.1f} GB"
            ).format_map(values) + f"; ETA {duration(self._seconds_left)}"
        log.info("%s", line)

    def close(self) -> None:
        self._bar.close()
