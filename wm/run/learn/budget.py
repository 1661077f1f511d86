"""A lower budget keeps a run's real steps, or is refused."""

from contextlib import suppress

from wm.config import Config
from wm.data.episodes import EpisodeStore
from wm.errors import BadInput, DamagedFile
from wm.run.folder import Run
from wm.run.learn.final_test import reserved_steps
from wm.run.lineage import changes, only_rescheduled, settings_of
from wm.run.loop.budget import most_for_validation
from wm.run.results import TALLY, gather


def check_lowered_budget(run: Run, config: Config) -> None:
    """To begin the loop again would spend real steps on a worse controller than the run has."""
    with suppress(DamagedFile):  # What is damaged is set aside later.
        collect, loop = run.stage("collect").finished(), run.stage("loop").read()
        if not (collect and loop) or changes(collect.settings, settings_of(config, "collect")):
            return
        wanted = settings_of(config, "loop")
        if not only_rescheduled(wanted, changes(loop.settings, wanted)):
            return
        budget, before = config.loop.max_steps or 0, loop.settings["loop.max_steps"] or 0
        if run.stage("evaluation").finished():
            spent = needed = gather(run)["real_steps"]
        else:
            tallies = (run.stage(name) / TALLY for name in ("collect", "loop"))
            spent = sum(path.stat().st_size for path in tallies if path.exists())
            interface = EpisodeStore(run / "collect").interface
            needed = spent + most_for_validation(config, interface, loop.progress)
            needed += reserved_steps(config, interface)
        if budget < min(needed, before):
            rest = ", and has yet to test its controller" * (needed > spent)
            raise BadInput(
                f"is {budget:,}, but {run.path} has already made {spent:,} real steps{rest}. "
                f"Nothing was changed. Go on with its budget of {before:,}, use its controller "
                "as it is with `wm export`, or start a shorter run in another folder with -o",
                "loop.max_steps",
            )
