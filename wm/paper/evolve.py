"""Step 5: evolve C, saving candidates on the way."""

import logging
import math
import time
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from wm import files
from wm.config import Config
from wm.files import Arrays
from wm.optimisers import Optimiser
from wm.paper.interfaces import Journal, Objective
from wm.real.select import ranks
from wm.seeds import Purpose, seeds

log = logging.getLogger(__name__)


class Evolution:
    def __init__(self, config: Config, optimiser: Optimiser, objective: Objective) -> None:
        self.config, self.optimiser, self.objective = config, optimiser, objective
        self.generation, self.reached_target = 0, False
        self.candidates: dict[int, np.ndarray] = {}
        self.recent = np.zeros(len(optimiser.mean))
        """The sum of the means since the last candidate. Their average is steadier than any one."""

    def step(self) -> dict[str, float]:
        """One generation, and what to log of it."""
        settings, optimiser = self.config.controller, self.optimiser
        began, spent, number = time.perf_counter(), self.objective.spent, self.generation + 1
        population = np.asarray(optimiser.ask(), np.float32)
        shared = seeds(self.config.seed, Purpose.DREAM, number, count=settings.number_of_samples)
        fitness = self.objective(population, shared).mean(1)
        optimiser.tell(fitness)

        self.generation, self.recent = number, self.recent + optimiser.mean
        if number % settings.save_every == 0:
            self.candidates[number] = (self.recent / settings.save_every).astype(np.float32)
            self.recent = np.zeros_like(self.recent)

        usable = fitness[np.isfinite(fitness)] if np.isfinite(fitness).any() else np.array([np.nan])
        values = {"min": usable.min(), "max": usable.max(), "mean": usable.mean()}
        if self._logged() or settings.target_return is not None or settings.objective == "real":
            values |= self._rescore(population[ranks(fitness).argmin()])
        values["sigma"] = getattr(optimiser, "sigma", math.nan)
        speed = (self.objective.spent - spent) / (time.perf_counter() - began)
        values[f"{settings.objective}_steps_per_second"] = speed
        return {name: float(value) for name, value in values.items()}

    def _logged(self) -> bool:
        last = self.reached_target or self.generation == self.config.controller.max_generations
        return last or self.generation % self.config.logging.scalar_frequency == 0

    def _rescore(self, best: np.ndarray) -> dict[str, Any]:
        """The best was also the luckiest, so it is scored afresh, beside the mean."""
        settings, root = self.config.controller, self.config.seed
        leaders = np.stack([best, self.optimiser.mean]).astype(np.float32)
        fresh = seeds(root, Purpose.RESCORE, self.generation, count=settings.number_of_evaluations)
        rescored = self.objective(leaders, fresh, few=True)
        leader = ranks(scores := rescored.mean(1)).argmin()
        if settings.target_return is not None and scores[leader] > settings.target_return:
            self.reached_target, self.candidates[self.generation] = True, leaders[leader]
        return {"best": scores[0], "best_std": rescored[0].std(), "cma_mean": scores[1]}

    @threadpool_limits.wrap(limits=1, user_api="blas")
    def run(self, journal: Journal) -> dict[int, np.ndarray]:
        """The candidates, by generation. More BLAS threads would reorder the optimiser's sums."""
        settings, logs, warned = self.config.controller, self.config.logging, False
        if saved := journal.resume():
            self._restore(*saved)
        with journal.bar(settings.max_generations, "generations", self.generation) as bar:
            while self.generation < settings.max_generations and not self.reached_target:
                values = self.step()
                last = self.reached_target or self.generation == settings.max_generations
                if self._logged():
                    journal.log(self.generation, values)
                    bar.set_postfix(
                        {settings.objective: f"{values['cma_mean']:.4g}"}, refresh=False
                    )
                if not (values["min"] < values["max"] or warned):
                    warned = True
                    text = "Flat fitness in generation %d: every candidate scored %.4g. Going on"
                    log.warning(text, self.generation, values["max"])
                if (journal.due() or last) and logs.save_checkpoints:
                    journal.save(self.generation, *self._checkpoint())
                bar.update()
        if self.generation not in self.candidates:
            since = self.generation % settings.save_every
            self.candidates[self.generation] = (self.recent / since).astype(np.float32)
        return self.candidates

    def _checkpoint(self) -> tuple[Arrays, dict[str, Any]]:
        state = self.optimiser.state()
        own = {k: np.asarray(x) for k, x in state.items() if isinstance(x, np.ndarray | np.generic)}
        saved = {str(number): x for number, x in self.candidates.items()}
        arrays = files.prefixed("optimiser", own) | files.prefixed("candidate", saved)
        facts = {"generation": self.generation, "reached_target": self.reached_target}
        others = {"optimiser": {name: x for name, x in state.items() if name not in own}}
        return arrays | {"recent": self.recent}, facts | others | self.objective.record

    def _restore(self, arrays: Arrays, facts: dict[str, Any]) -> None:
        self.optimiser.restore(files.under("optimiser", arrays) | facts["optimiser"])
        self.objective.record |= {name: facts[name] for name in self.objective.record}
        self.generation, self.reached_target = facts["generation"], facts["reached_target"]
        self.candidates = {int(n): x for n, x in files.under("candidate", arrays).items()}
        self.recent = np.array(arrays["recent"])
