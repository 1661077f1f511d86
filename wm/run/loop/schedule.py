"""Which piece of which round starts when.

Every decision rests on results that the learner waits for at a fixed point, never on what happens
to be ready. So timing changes no data, and a resumed loop walks through the same decisions again,
finding its pieces done.
"""

import copy
import logging
import math
import shutil
import time
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing
from functools import partial

import torch

from wm.compute.devices import using_threads
from wm.pool import Shared
from wm.real.faults import breaches_of, faults_of
from wm.run.findings import save_findings
from wm.run.history import BACKED_GAIN, chosen_round, may_be_tried
from wm.run.job import Job, Outcome
from wm.run.learn.plant import baseline_in
from wm.run.lineage import STAGES
from wm.run.loop.actors import Actors
from wm.run.loop.budget import most_for_round, most_for_validation
from wm.run.loop.evaluator import Evaluator, validation_steps
from wm.run.loop.monitor import Monitor
from wm.run.loop.roles import Role
from wm.run.loop.rounds import (
    DISPOSABLE,
    Learner,
    Round,
    Summary,
    evict_episodes,
    intact,
    run_once,
    stored_rounds,
)
from wm.run.stage import RECORD, StageFolder
from wm.run.warm_start import LOADED

log = logging.getLogger(__name__)

_CHECK_SECONDS = 1.0


class _Loop:
    def __init__(
        self, job: Job, stage: StageFolder, learner: Learner, reserved: int, stack: ExitStack
    ) -> None:
        self.learner, self.reserved = learner, reserved
        self.job, self.stage, self.settings = job, stage, job.config.loop
        self.limits, self.interface = self.settings.limits, job.store.interface
        self.monitor = stack.enter_context(closing(Monitor(job, stage)))
        self.acting = stack.enter_context(closing(Role(job.pool)))
        self.evaluating = stack.enter_context(closing(Role(job.pool)))
        self.actors = Actors(job.config, self.acting.pool)
        self.evaluator = Evaluator(job, self.evaluating.pool)
        baseline = baseline_in(job.config, self.interface, job.baseline)
        self.baseline = baseline and Shared("baseline", copy.copy, baseline)
        loaded = (job.run.stage("controller") / LOADED).exists()
        self.rounds = [Round(job, 0, validated=loaded or not self.settings.validation_share)]
        """Those that have been started."""
        self.learned: list[Summary] = []
        self.rows: list[Summary] = []
        """One for each snapshot whose score the schedule has waited for."""
        self.untidy: set[int] = set()
        """The rounds whose files may yet be thinned out."""
        self.faults: list[Summary] = []
        """The pieces that have met any, or have broken a limit."""
        self.before = sum(job.run.summary(name).get("real_steps", 0) for name in STAGES[:4])
        self.waited = self.round_seconds = 0.0
        self.expect()

    def check_failures(self) -> None:
        self.acting.raise_failure()
        self.evaluating.raise_failure()
        if self.stage.due(_CHECK_SECONDS):
            self.stage.note_progress(max(0, len(self.learned) - 1))

    def result(self, piece: "Future[Summary]") -> Summary:
        began = time.monotonic()
        while not wait([piece], _CHECK_SECONDS).done:
            self.check_failures()
        self.waited += time.monotonic() - began
        return piece.result()

    def seconds(self) -> float:
        """Of all stages so far."""
        self.stage.note_progress(max(0, len(self.learned) - 1))
        records = (self.job.run.stage(name).read() for name in (*STAGES[:4], "loop"))
        return sum(record.seconds for record in records if record)

    def steps_left(self) -> float:
        """What has not been scored yet counts with the most that it can take."""
        config, scored = self.job.config, len(self.rows)
        spent = self.rows[-1]["real_steps"] if scored else self.before
        for number in range(scored, len(self.rounds)):
            most = most_for_round if number else most_for_validation
            spent += most(config, self.interface, number)
        return self.limits.steps - self.reserved - spent

    def worth_validating(self, number: int, collected: Summary) -> bool:
        """The last snapshot is, and any other whose episodes would stay within the share."""
        if self.job.config.offline:
            return number >= self.limits.rounds
        if not (share := self.settings.validation_share):
            return True
        self.take_scores(number - 1)
        config, interface = self.job.config, self.interface
        left = self.steps_left() + most_for_validation(config, interface, number)
        room = left >= most_for_round(config, interface, number + 1)
        if number + 1 == len(self.rounds) and not (room and number < self.limits.rounds):
            return True
        length = collected["real_steps"] / max(1, collected["episodes"])
        unknown = collected["episodes"] == 1 and length < interface.time_limit  # The round cut it.
        most = validation_steps(self.settings, interface)
        usual = (most if unknown else min(length, most)) * self.settings.validation_episodes
        spent = sum(piece.result()["real_steps"] for piece in self.evaluating.pieces.values())
        return bool(spent + usual <= share * self.rows[-1]["real_steps"])

    def player(self, number: int) -> int:
        """The snapshot that collects a round. None does that the data do not back."""
        ready = range(number - self.settings.lag)
        return max((n for n in ready if may_be_tried(self.learned[n])), default=0)

    def policy(self, player: int) -> Shared:
        """Where there is a baseline, snapshot 0 is only its clone."""
        return self.baseline if self.baseline and not player else self.restored(player).policy

    def restored(self, number: int) -> Round:
        """The round with its snapshot. One that was dropped is learned again from its episodes."""
        kept = next(n for n in range(number, -1, -1) if self.rounds[n].has_snapshot)
        for round in self.rounds[kept + 1 : number + 1]:
            log.info("loop: learning round %d again, as its snapshot is needed", round.number)
            (round.folder / RECORD).unlink(missing_ok=True)
            self.learn(round)
        return self.rounds[number]

    def recollect(self, number: int) -> None:
        """A snapshot is made again from its episodes, which the cap may have deleted."""
        for earlier in stored_rounds(self.job.config, number):
            piece = self.rounds[earlier].piece("collect")
            if (record := piece.finished()) and not record.outputs:
                shutil.rmtree(piece.path)
                self.actors.collect(self.rounds[earlier], self.policy(self.player(earlier)))

    def tidy(self) -> None:
        """Drop the checkpoints of finished rounds, and the snapshots that can no longer play or be
        chosen. The one before the newest stays, in case that gets damaged."""
        in_use = min(self.player(len(self.learned)), len(self.learned) - 2)
        for number in [n for n in self.untidy if n < in_use]:
            self.untidy.remove(number)
            if self.learned[number].get(DISPOSABLE):
                round = self.rounds[number]
                for name in ("collect", "validation"):
                    round.piece(name).drop_checkpoints()
                if self.settings.validation_share and not self.rows[number]["returns"]:
                    round.drop_snapshot()

    def start_collecting(self, until: int) -> None:
        while (number := len(self.rounds)) <= min(until, self.limits.rounds):
            fits = most_for_round(self.job.config, self.interface, number) <= self.steps_left()
            round = Round(self.job, number)
            if not (fits or round.folder.finished() or round.piece("collect").finished()):
                return
            self.rounds.append(round)
            player = self.player(number)
            policy = None if intact(round.piece("collect")) else self.policy(player)
            self.acting.start(number, self.actors.collect, self.rounds[number], policy)
            if player:
                self.rounds[player - 1].forget_policy()

    def publish(self, learned: Summary) -> None:
        round = self.rounds[len(self.learned)]
        round.validated &= may_be_tried(learned)
        self.learned.append(learned | {"waited": self.waited})
        self.waited = 0.0
        policy = None if intact(round.piece("validation")) else self.restored(round.number).policy
        self.evaluating.start(round.number, self.evaluator.score, round, policy)
        self.expect()

    def expect(self) -> None:
        done = max(0, len(self.learned) - 1)
        left = self.limits.rounds - done
        if self.settings.max_steps:
            spent = self.rows[-1]["real_steps"] if self.rows else self.before
            scored = max(0, len(self.rows) - 1)
            each = max((spent - self.before) / max(1, scored), self.settings.round_steps)
            left = min(left, (self.limits.steps - self.reserved - spent) // each - (done - scored))
        if self.settings.max_seconds:
            time_left = self.limits.seconds - self.seconds()
            left = min(left, time_left // self.round_seconds if self.round_seconds else 1)
        left = int(max(0, left))
        self.monitor.expect(done, left, left * self.round_seconds)

    def take_scores(self, until: int) -> None:
        while (number := len(self.rows)) <= until:
            scored, learned = self.result(self.evaluating.pieces[number]), self.learned[number]
            collected = self.result(self.acting.pieces[number]) if number else None
            last = self.rows[-1] if number else {"real_steps": self.before, "generation": 0}
            pieces = [piece for piece in (collected, learned, scored) if piece]
            row = {"round": number, "generation": last["generation"] + learned["generations"]}
            row["real_steps"] = last["real_steps"] + sum(piece["real_steps"] for piece in pieces)
            row |= {key: learned[key] for key in ("snapshot", "losses", "fitness", "dream")}
            row |= {k: scored[k] for k in ("returns", "real", "real_same_horizon", "variants")}
            row["cut_after"] = scored.get("cut_after")
            row |= {"fresh": True} if learned.get("fresh") else {}
            row |= {key: learned[key] for key in learned.keys() & {BACKED_GAIN}} | breaches_of(
                [scored]
            )
            self.rows.append(row)
            self.faults += [piece for piece in pieces if {"faults", "breaches"} & set(piece)]
            self.monitor.report(row, learned, collected, scored)
            for piece in pieces:
                save_findings(self.job, piece["findings"])

    def learn(self, round: Round) -> Summary:
        if not intact(round.folder):
            self.restored(round.number - 1)
            self.recollect(round.number)
        previous = self.rounds[round.number - 1]
        work = partial(self.learner.learn, round, previous, self.check_failures)
        learned = run_once(round.folder, work)
        self.untidy.add(round.number)
        for name in STAGES[1:4]:  # The snapshot has made their checkpoints needless.
            shutil.rmtree(round.folder / name, ignore_errors=True)
        evict_episodes(round)
        return learned

    def run(self) -> str:
        """Returns why it stopped."""
        self.publish(run_once(self.rounds[0].folder, partial(self.learner.first, self.rounds[0])))
        while True:
            number = len(self.learned)
            # The evaluator may be one snapshot behind; any more, and it holds the learner back.
            self.take_scores(number - 1 if self.job.callback else number - 2)
            if self.monitor.told_to_stop:
                return "callback"
            means = (row["real"]["mean"] for row in self.rows)
            if any(mean is not None and mean >= self.limits.target for mean in means):
                return "target_return"
            late = self.seconds() + self.round_seconds > self.limits.seconds
            if late and not Round(self.job, number).folder.read():
                return "max_seconds"
            self.start_collecting(until=number + self.settings.lag)
            if number < len(self.rounds):
                collected = self.result(self.acting.pieces[number])
                self.rounds[number].validated = self.worth_validating(number, collected)
                learned = self.learn(self.rounds[number])
                self.round_seconds = learned["seconds"] + self.waited
                self.publish(learned)
                self.tidy()
            elif len(self.rows) < number:
                self.take_scores(number - 1)  # That frees the steps which were held for it.
            else:
                return "max_rounds" if number > self.limits.rounds else "max_steps"

    def outcome(self, reason: str) -> Outcome:
        """Rounds that were collected ahead and never learned from count as real steps too."""
        newest = len(self.learned) - 1
        self.monitor.expect(newest, 0, 0)
        self.take_scores(newest)
        spare = [self.result(self.acting.pieces[n]) for n in range(newest + 1, len(self.rounds))]
        for piece in spare:
            save_findings(self.job, piece["findings"])
        self.stage.note_progress(newest)
        stored = stored_rounds(self.job.config, newest)
        pieces = [round.folder for round in self.rounds[: newest + 1]]
        pieces += [self.rounds[number].piece("collect") for number in stored]
        made = [piece / x for piece in pieces if (own := piece.finished()) for x in own.outputs]
        outputs = [path.relative_to(self.stage.path).as_posix() for path in made]
        spent = self.rows[-1]["real_steps"] + sum(piece["real_steps"] for piece in spare)
        met = [*self.faults, *spare]
        return outputs, {
            "rounds": self.rows,
            "chosen": chosen_round(self.job.run, self.settings, self.rows),
            "stored_rounds": stored,
            "generations": self.rows[-1]["generation"],
            "stop_reason": reason,
            "real_steps": spent - self.before,
        } | faults_of(met) | breaches_of(met)


def run_loop(job: Job, stage: StageFolder, learner: Learner, reserved: int = 0) -> Outcome:
    """`reserved` steps of the budget are not the loop's to spend.

    The learner takes half of torch's threads, and leaves the other cores to the workers.
    """
    with ExitStack() as stack, using_threads(math.ceil(torch.get_num_threads() / 2)):
        loop = _Loop(job, stage, learner, reserved, stack)
        return loop.outcome(loop.run())
