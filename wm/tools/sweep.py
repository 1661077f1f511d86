"""Run a grid or an Optuna search. Each trial is a run that borrows what earlier trials finished."""

import itertools
import json
import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from wm import files
from wm.config import Layer, layer_of_values
from wm.errors import BadInput, CannotWrite, RunFailed, WmError
from wm.run.edits import unedited_code
from wm.run.folder import Run
from wm.run.imports import with_logs
from wm.run.lineage import LOOP_STAGES, changes, settings_of
from wm.run.migrations.runs import first_digest, migrated_study
from wm.run.request import Request
from wm.run.results import Results, gather
from wm.run.workers import worker_pool
from wm.tools.compare import seed_folder
from wm.tools.side_by_side import Perform, ending_of, runs_at_once, side_by_side
from wm.tools.space import Range, Space
from wm.tools.study import opened

log = logging.getLogger(__name__)

MakeRequest = Callable[[Layer, Path], Request]

SUMMARY = "sweep.json"
_DEFAULT_TRIALS = 20
_RANDOM_TRIALS = 5
_LARGEST_GRID = 10_000
_FINISHED = (TrialState.COMPLETE, TrialState.FAIL)


def _name(trial: FrozenTrial | optuna.Trial) -> str:
    """Its folder. One that tries a failed trial again goes on in that one's."""
    return str(trial.user_attrs.get("folder", f"trial-{trial.number:03d}"))


def _names(study: optuna.Study, *states: TrialState) -> set[str]:
    return set(map(_name, study.get_trials(False, states or None)))


def _work_of(request: Request, *stages: str) -> str:
    return files.digest([settings_of(request.config, stage) for stage in stages])


def _has_collected(request: Request) -> bool:
    return bool(Run(request.output).stage("collect").finished())


class Sweep:
    def __init__(
        self, folder: Path, space: Space, request: MakeRequest, perform: Perform, seeds: list[int]
    ) -> None:
        """`request` puts a trial's values on top of the base config; `perform` runs the result."""
        self.folder, self.space, self._request, self._perform = folder, space, request, perform
        self._seeds = seeds
        self._failure: WmError | None = None
        if seeds and "seed" in space:
            raise BadInput("give --seeds or --vary seed, not both")

    def _requests(self, name: str, values: dict[str, Any]) -> Iterator[Request]:
        """One for each seed."""
        layer, top = layer_of_values(values, "--vary"), self.folder / name
        seeded = [
            (layer_of_values({"seed": n}, "--seeds"), seed_folder(top, n)) for n in self._seeds
        ]
        for seed, folder in seeded or [({}, top)]:
            request = self._request(layer | seed, folder)
            section = "loop" if request.loop else "controller"
            if not getattr(request.config, section).validation_episodes:
                raise BadInput(
                    f"a sweep ranks by real validation: {section}.validation_episodes is 0"
                )
            others = sorted(self.folder.glob(f"trial-*/{folder.name}" if seed else "trial-*"))
            yield replace(request, donors=(*request.donors, *(x for x in others if x != folder)))

    def _values(self, params: dict[str, Any]) -> dict[str, Any]:
        """Optuna holds each listed choice as JSON text, as it cannot hold lists."""
        lists = {key for key, values in self.space.items() if isinstance(values, list)}
        return {key: json.loads(v) if key in lists else v for key, v in params.items()}

    def _distributions(self) -> dict[str, Any]:
        def distribution(values: list[Any] | Range) -> Any:
            kinds = optuna.distributions
            if isinstance(values, list):
                return kinds.CategoricalDistribution([json.dumps(value) for value in values])
            if values.whole:
                return kinds.IntDistribution(int(values.low), int(values.high), values.log)
            return kinds.FloatDistribution(values.low, values.high, values.log)

        return {key: distribution(values) for key, values in self.space.items()}

    def _check(self) -> Request:
        """Refuse any unusable value before the first trial."""
        ends = {k: v if isinstance(v, list) else [v.low, v.high] for k, v in self.space.items()}
        first = {key: values[0] for key, values in ends.items()}
        for key, values in ends.items():
            for value in values[1:]:
                next(self._requests("trial-000", first | {key: value}))
        return with_logs(next(self._requests("trial-000", first)))

    def _check_study(self, study: optuna.Study, base: Request) -> None:
        stages = [name for name in LOOP_STAGES[:-1] if base.loop or name != "loop"]
        settings = {k: v for name in stages for k, v in settings_of(base.config, name).items()}
        settings |= {f"--vary {key}": repr(values) for key, values in self.space.items()}
        settings |= {"--seeds": self._seeds} if self._seeds else {}
        settings |= {"command": "loop"} if base.loop else {}
        if "settings" not in study.user_attrs:
            study.set_user_attr("settings", settings)
        if keys := changes(migrated_study(study.user_attrs["settings"], settings), settings):
            raise BadInput(f"{self.folder} holds a sweep with another {keys[0]}; choose another -o")

    def run(self, trials: int | None) -> Results:
        base = self._check()
        with worker_pool(base.config, base.folders, base.debug) as pool:
            unedited_code(base, pool)  # Later, a refusal would count as a failed trial.
        lists = [values for values in self.space.values() if isinstance(values, list)]
        grid = []
        if trials is None and len(lists) == len(self.space):
            if math.prod(map(len, lists)) > _LARGEST_GRID:
                advice = "search it with --trials"
                raise BadInput(f"the grid has over {_LARGEST_GRID:,} points; {advice}")
            points = itertools.product(*lists)
            grid = [dict(zip(self.space, map(json.dumps, p), strict=True)) for p in points]
        with opened(self.folder) as study:
            self._check_study(study, base)
            for point in grid:
                study.enqueue_trial(point, skip_if_exists=True)
            total = len(_names(study)) if grid else trials or _DEFAULT_TRIALS
            again = self._failed(study) - _names(study, TrialState.WAITING, TrialState.RUNNING)
            for name, trial in {_name(t): t for t in study.trials if _name(t) in again}.items():
                log.info("%s failed before, and is tried again", name)
                study.enqueue_trial(trial.params, {"folder": name})
            while len(_names(study, *_FINISHED)) < total or self._pending(study):
                self._try(study, self._next_trials(study, base, total))
            return self._test_winner(study)

    def _failed(self, study: optuna.Study) -> set[str]:
        return _names(study, TrialState.FAIL) - _names(study, TrialState.COMPLETE)

    def _pending(self, study: optuna.Study) -> set[str]:
        return self._failed(study) & _names(study, TrialState.WAITING, TrialState.RUNNING)

    def _next_trials(self, study: optuna.Study, base: Request, total: int) -> list[optuna.Trial]:
        """Those that were interrupted come first, and resume like any run. Several are asked for
        only where no result would change their values."""
        most, finished = runs_at_once(base), _names(study, *_FINISHED)
        begun: Any = study.get_trials(states=(TrialState.RUNNING,))
        complete = len(study.get_trials(False, (TrialState.COMPLETE,)))
        trials: list[optuna.Trial] = []
        while len(trials) < most:
            done = len(finished | set(map(_name, trials)))
            at_random = done < total and complete + len(trials) < _RANDOM_TRIALS
            if trials and not (begun or at_random or _names(study, TrialState.WAITING)):
                break
            log.info("Trial %d of %d", min(done + 1, total), total)
            seed = (base.config.seed + done) % 2**32
            study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)
            trials.append(optuna.Trial(study, begun.pop(0)._trial_id) if begun else study.ask())
            for key, distribution in self._distributions().items():
                trials[-1]._suggest(key, distribution)
        return trials

    def _try(self, study: optuna.Study, trials: list[optuna.Trial]) -> None:
        """A trial that would repeat another's work is left for later, and then borrows it."""
        plans: dict[str, tuple[optuna.Trial, list[Request]]] = {}
        for trial in trials:
            try:
                own = list(self._requests(_name(trial), self._values(trial.params)))
            except WmError as error:
                self._tell(study, trial, error)
            else:
                plans.setdefault(_work_of(own[0], "collect", "loop"), (trial, own))
        requests = [replace(x, last="selection") for _, own in plans.values() for x in own]
        with closing(side_by_side(self._perform, self._lent(requests), self.folder)) as endings:
            for trial, own in plans.values():
                failure = None
                for ending in itertools.islice(endings, len(own)):
                    failure = failure or (ending if isinstance(ending, WmError) else None)
                    if failure and len(plans) == 1:
                        break
                scores = (gather(Run(request.output))["validation"]["mean"] for request in own)
                self._tell(study, trial, failure or list(scores))

    def _lent(self, requests: list[Request]) -> Iterator[Request]:
        """Random play that several need is made beforehand, and only once."""
        lenders: dict[str, Request] = {}
        for request in requests:
            lender = lenders.setdefault(work := _work_of(request, "collect"), request)
            if lender is not request and not _has_collected(lender):
                ending_of(self._perform, replace(lender, last="collect"))
                if not _has_collected(lender):
                    lender = lenders[work] = request
            yield replace(request, donors=(*request.donors, *{lender.output} - {request.output}))

    def _tell(self, study: optuna.Study, trial: optuna.Trial, scores: list[Any] | WmError) -> None:
        if isinstance(scores, CannotWrite):
            raise scores
        if isinstance(scores, WmError):
            log.warning("%s failed: %s", _name(trial), scores)
            self._failure, scores = scores, [None]
        self._count_steps(study)
        score = None if None in scores else sum(scores) / len(scores)
        study.tell(trial, score, TrialState.FAIL if score is None else TrialState.COMPLETE)

    def _count_steps(self, study: optuna.Study) -> int:
        """A stage counts once, however many trials share it, and also after they are deleted."""
        runs = [*self.folder.glob("trial-*"), *self.folder.glob("trial-*/seed-*")]
        records = (Run(path).stage(name).finished() for path in runs for name in LOOP_STAGES)
        # A copy has the time of its original. An equal stage that was made anew has another.
        made = {(first_digest(r), r.seconds): r.summary.get("real_steps", 0) for r in records if r}
        steps: Counter[str] = Counter()
        for (digest, _), count in made.items():
            steps[digest] += count
        steps |= Counter(study.user_attrs.get("steps", {}))
        study.set_user_attr("steps", dict(steps))
        return steps.total()

    def _test_winner(self, study: optuna.Study) -> Results:
        """Only the winner meets the test seeds. If its folder was deleted, it is made again."""
        complete = study.get_trials(states=(TrialState.COMPLETE,))
        if not complete:
            # The cause is likely none of the varied values, so the next command may have others.
            optuna.delete_study(study_name=study.study_name, storage=study._storage)
            kind = BadInput if isinstance(self._failure, BadInput) else RunFailed
            raise kind("every trial failed")
        complete.sort(key=lambda trial: -(trial.value or 0))
        results = []
        for request in self._requests(_name(complete[0]), self._values(complete[0].params)):
            self._perform(request)
            results.append(gather(Run(request.output)))
        summary = {
            "winner": _name(complete[0]),
            "results": results[0],
            "real_steps": self._count_steps(study),
            "failed": len(self._failed(study)),
            "ranking": [
                {"run": _name(t), "values": self._values(t.params), "validation": t.value}
                for t in complete
            ],
        }
        if self._seeds:
            summary["results_by_seed"] = dict(zip(map(str, self._seeds), results, strict=True))
        files.write_json(self.folder / SUMMARY, summary)
        return summary
