"""Run a grid or an Optuna search. Each trial is a run that borrows what earlier trials finished."""

import itertools
import json
import logging
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import optuna
import sqlalchemy
from optuna.trial import TrialState

from wm import files
from wm.config import Layer, layer_of_values, stack
from wm.errors import BadInput, CannotWrite, RunFailed, WmError
from wm.run.folder import Run, locked
from wm.run.lineage import STAGES, changes, settings_of
from wm.run.request import Request
from wm.run.results import Results, gather
from wm.tools.space import Range, Space

log = logging.getLogger(__name__)

MakeRequest = Callable[[Layer, Path], Request]
Perform = Callable[[Request], object]

STUDY = "study.db"
SUMMARY = "sweep.json"
_STUDY: Any = {"study_name": "wm", "direction": "maximize"}
_DEFAULT_TRIALS = 20
_LARGEST_GRID = 10_000


class Sweep:
    def __init__(self, folder: Path, space: Space, request: MakeRequest, perform: Perform) -> None:
        """`request` puts a trial's values on top of the base config; `perform` runs the result."""
        self.folder, self.space, self._request, self._perform = folder, space, request, perform
        self._failure: WmError | None = None

    def _trial_request(self, number: int, values: dict[str, Any]) -> Request:
        folder = self.folder / f"trial-{number:03d}"
        request = self._request(stack([layer_of_values(values, "--vary")]), folder)
        if not request.config.controller.validation_episodes:
            raise BadInput("a sweep ranks by real validation: controller.validation_episodes is 0")
        others = (path for path in sorted(self.folder.glob("trial-*")) if path != folder)
        return replace(request, donors=(*request.donors, *others))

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
                self._trial_request(0, first | {key: value})
        return self._trial_request(0, first)

    def _check_folder(self) -> None:
        if (self.folder / STUDY).exists() or not self.folder.exists():
            return
        if not self.folder.is_dir() or any(path.name != ".lock" for path in self.folder.iterdir()):
            raise BadInput(f"{self.folder} exists and is not a sweep; choose another with -o")

    def _study(self, base: Request) -> optuna.Study:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        url = sqlalchemy.URL.create("sqlite", database=str(self.folder / STUDY)).render_as_string()
        try:
            study = optuna.create_study(storage=url, load_if_exists=True, **_STUDY)
        except sqlalchemy.exc.DatabaseError as error:
            raise files.damaged(self.folder / STUDY, error.orig) from None
        settings = {k: v for s in STAGES[:-1] for k, v in settings_of(base.config, s).items()}
        settings |= {f"--vary {key}": repr(values) for key, values in self.space.items()}
        if "settings" not in study.user_attrs:
            study.set_user_attr("settings", settings)
        if keys := changes(study.user_attrs["settings"], settings):
            raise BadInput(f"{self.folder} holds a sweep with another {keys[0]}; choose another -o")
        return study

    def run(self, trials: int | None) -> Results:
        base = self._check()
        lists = [values for values in self.space.values() if isinstance(values, list)]
        grid = []
        if trials is None and len(lists) == len(self.space):
            if math.prod(map(len, lists)) > _LARGEST_GRID:
                advice = "search it with --trials"
                raise BadInput(f"the grid has over {_LARGEST_GRID:,} points; {advice}")
            points = itertools.product(*lists)
            grid = [dict(zip(self.space, map(json.dumps, p), strict=True)) for p in points]
        self._check_folder()
        with locked(self.folder):
            study = self._study(base)
            for point in grid:
                study.enqueue_trial(point, skip_if_exists=True)
            total = len(study.trials) if grid else trials or _DEFAULT_TRIALS
            finished = (TrialState.COMPLETE, TrialState.FAIL)
            while (done := len(study.get_trials(states=finished))) < total:
                log.info("Trial %d of %d", done + 1, total)
                self._next_trial(study, (base.config.seed + done) % 2**32)
            return self._test_winner(study)

    def _next_trial(self, study: optuna.Study, seed: int) -> None:
        """A trial that was interrupted comes first, and resumes like any run."""
        study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=5)
        begun: Any = study.get_trials(states=(TrialState.RUNNING,))
        trial = optuna.Trial(study, begun[0]._trial_id) if begun else study.ask()
        for key, distribution in self._distributions().items():
            trial._suggest(key, distribution)
        score = None
        try:
            request = self._trial_request(trial.number, self._values(trial.params))
            self._perform(replace(request, last="selection"))
            score = gather(Run(request.output))["validation"]["mean"]
        except CannotWrite:
            raise
        except WmError as error:
            self._failure = error
            log.warning("trial-%03d failed: %s", trial.number, error)
        study.tell(trial, score, TrialState.FAIL if score is None else TrialState.COMPLETE)

    def _test_winner(self, study: optuna.Study) -> Results:
        """Only the winner meets the test seeds."""
        complete = study.get_trials(states=(TrialState.COMPLETE,))
        if not complete:
            # The cause is likely none of the varied values, so the next command tries them again.
            optuna.delete_study(study_name=study.study_name, storage=study._storage)
            kind = BadInput if isinstance(self._failure, BadInput) else RunFailed
            raise kind("every trial failed")
        complete.sort(key=lambda trial: -(trial.value or 0))
        requests = [self._trial_request(t.number, self._values(t.params)) for t in complete]
        self._perform(requests[0])
        stages = (Run(path).stage(name) for path in self.folder.glob("trial-*") for name in STAGES)
        records = {r.digest: r for stage in stages if (r := stage.finished())}
        summary = {
            "winner": requests[0].output.name,
            "results": gather(Run(requests[0].output)),
            "real_steps": sum(record.summary.get("real_steps", 0) for record in records.values()),
            "failed": len(study.get_trials(states=(TrialState.FAIL,))),
            "ranking": [
                {"run": r.output.name, "values": self._values(t.params), "validation": t.value}
                for r, t in zip(requests, complete, strict=True)
            ],
        }
        files.write_json(self.folder / SUMMARY, summary)
        return summary
