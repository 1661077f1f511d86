"""Run every stage that is missing or stale."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from wm import files
from wm.compute.devices import resolve_device, rounding
from wm.config import Config
from wm.config.writing import to_yaml
from wm.data.episodes import EpisodeStore
from wm.envs import Interface
from wm.errors import BadInput, DamagedFile
from wm.paper import assembly
from wm.pool import Pool
from wm.run import dashboards
from wm.run.capacity import check_capacity, device_for
from wm.run.edits import record_code, unedited_code
from wm.run.findings import save_findings
from wm.run.folder import CONFIG, Run
from wm.run.idle_keys import warn_of_idle_keys
from wm.run.imports import fitted_to_sources, with_logs
from wm.run.job import Job, Outcome
from wm.run.learn import final_test
from wm.run.learn.budget import check_lowered_budget
from wm.run.learn.checks import check_agent
from wm.run.learn.keys import recipe_of
from wm.run.learn.learner import run_agent
from wm.run.learn.plant import check_plant
from wm.run.lineage import LOADED_KEY, WORLD_MODEL, Plan, changes, settings_of
from wm.run.loop import check_loop, learner, run_loop
from wm.run.migrations.runs import migrate_run
from wm.run.provenance import record_command
from wm.run.request import Request
from wm.run.results import TALLY
from wm.run.snapshots import controller_digest
from wm.run.stage import StageFolder
from wm.run.stages.collect import collect, stored_interface
from wm.run.stages.evaluation import evaluate
from wm.run.stages.selection import select
from wm.run.stages.training import train_controller, train_rnn, train_vae
from wm.run.warm_start import LOADED, Loaded, forget_own, warm_start
from wm.run.workers import probe, read_as, worker_pool
from wm.run.world import World

log = logging.getLogger(__name__)

_Work = dict[str, Callable[[Job, StageFolder], Outcome]]
_FIRST: _Work = {"collect": collect, "vae": train_vae, "rnn": train_rnn}
_FIRST["controller"] = train_controller
_RUN: _Work = _FIRST | {"selection": select, "evaluation": evaluate}
_LOOP: _Work = _FIRST | {"loop": partial(run_loop, learner=learner)}
_LOOP |= {"selection": select, "evaluation": evaluate}
_AGENT: _Work = {"collect": collect, "loop": run_agent}
_AGENT |= {"selection": select, "evaluation": final_test.evaluate}


def _enough_episodes(request: Request) -> EpisodeStore | None:
    """Stored episodes with which the command needs no environment, which may then be missing."""
    config = request.config
    real = config.controller.objective == "real" or config.controller.validation_episodes
    if request.last not in WORLD_MODEL and (request.loop or real or config.evaluation.count):
        return None
    for folder in (*request.donors, request.output):
        try:
            stage = Run(folder).stage("collect")
            record = stage.finished()
        except DamagedFile:
            continue
        if record and not changes(record.settings, settings_of(config, "collect")):
            return None if stage.damaged_outputs(record) else EpisodeStore(stage.path)
    return None


def interface_for(request: Request, pool: Pool) -> Interface:
    config, begun = request.config, stored_interface(request)
    if config.offline:
        interface = begun
    else:
        tried = None if config.ray else request.interface  # Just now, on this machine.
        interface = read_as(tried or probe(config, pool), begun)
    if not (begun and interface):
        interface = fitted_to_sources(request, interface)
    return interface


def check_request(request: Request, pool: Pool, known: Interface, probed: Interface | None) -> None:
    """Refuse what cannot work. Where stored episodes suffice, no environment was `probed`."""
    config = request.config
    agent = config.method == "agent"
    (check_agent if agent else assembly.check)(config, known)
    if agent:
        path = config.plant.baseline and Path(config.plant.baseline).resolve()
        if path and path.exists() and path.is_relative_to(request.output.resolve()):
            advice = "Choose another with -o"
            raise BadInput(
                f"lies in the folder that this run would replace. {advice}", "plant.baseline"
            )
        check_plant(config, known, recipe_of(config), request.baseline)
    check_capacity(config, known, request.output, request.loop)
    warn_of_idle_keys(request, known)
    if request.loop and probed:
        test = final_test.reserved_steps(config, probed) if agent else 0
        check_loop(config, pool, probed, test)


def _tell(interface: Interface, config: Config) -> None:
    for name in set(interface.observation.left_out) - set(config.env.read):
        log.warning("'%s' is text, and is left out of the observation", name)
    for name, text in interface.described().items():
        log.info("%s: %s", name, text)


@contextmanager
def performed(request: Request) -> Iterator[Run]:
    """Do the work, then lend the run, still locked, to whoever writes its results."""
    config = (request := with_logs(request)).config
    with request.blaming(), ExitStack() as stack:
        resolve_device(config.device)  # A missing one is refused before any work.
        dashboards.check_extras(config.logging)
        if not request.numbered:
            Run(request.output).check_writable()
        pooled = config.changed(ray=None, workers=request.workers) if request.workers else config
        pool = stack.enter_context(worker_pool(pooled, request.folders, request.debug))
        stored = _enough_episodes(request)
        interface = None if stored else interface_for(request, pool)
        if known := stored.interface if stored else interface:
            check_request(request, pool, known, interface)
        if interface:
            _tell(interface, config)
        agent = config.method == "agent"
        code = unedited_code(request, pool)
        run, work = request.run(), _AGENT if agent else _LOOP if request.loop else _RUN
        stack.enter_context(run.locked())
        record_code(run, code)
        loaded = warm_start(request, run)
        settings = {name: settings_of(config, name) for name in work}
        if loaded is not None:
            settings["controller"][LOADED_KEY] = controller_digest(loaded.parameters)
        if agent:
            migrate_run(run, request.layer, settings, interface)
            check_lowered_budget(run, config)
        plan = Plan(run, settings)
        plan.reconcile(request.donors, request.last)
        files.write_bytes(run / CONFIG, to_yaml(config).encode())
        trains = request.last != "collect" and not run.stage(request.last).finished()
        record_command(run, rounding() if trains else None, request.folders)
        trackers = stack.enter_context(closing(dashboards.open_trackers(run, config)))
        job = Job(run, config, pool, device_for(config, known), trackers, World(run), interface)
        job.callback, job.logs, job.baseline = request.callback, request.logs, request.baseline
        if agent and request.last == "evaluation":
            final_test.announce(job)
        _work(job, plan, work, request.last, loaded)
        yield run
        forget_own(run)


def _work(job: Job, plan: Plan, work: _Work, last: str, loaded: Loaded | None) -> None:
    upstream = ""
    for name in plan.until(last):
        stage = job.run.stage(name)
        plan.drop_if_orphaned(name, upstream)
        if stage.finished():
            log.info("%s: up to date", name)
        else:
            if (begun := stage.read()) and begun.progress:
                log.info("%s: resuming", name)
            if name == "controller" and loaded is not None:
                if loaded.world != upstream:
                    raise BadInput(
                        f"--load: the world model in {job.run.path} has other weights than the "
                        "loaded controller's; choose another folder with -o"
                    )
                loaded.write(stage / LOADED)
            if job.config.method == "agent":  # The test's steps are kept with the loop's.
                job.tally = job.run.stage("collect" if name == "collect" else "loop") / TALLY
            stage.begin(plan.settings[name], upstream)
            stage.finish(*work[name](job, stage))
        record = stage.finished()
        assert record
        upstream = record.digest
        if name == "loop":
            job.world = World.latest(job.run)
        if job.probed:
            job.probed = read_as(job.probed, job.store.interface)
            save_findings(job, record.summary.get("findings", {}))
