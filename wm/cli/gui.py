"""The commands that test a GUI."""

import math
import re
from collections.abc import Callable
from pathlib import Path

import click

from wm.errors import BadInput
from wm.gui.access import Access
from wm.gui.sources import absolute
from wm.gui.steps import printable
from wm.run.folder import locked

_DEFAULT_STEPS = 1500
_UNCONFINED = (
    "Warning: the application is not confined, and the clicks and keys are real: "
    "whatever it can delete, send or buy, it will."
)


def _access_options(command: Callable[..., None]) -> Callable[..., None]:
    write = click.option(
        "--allow-write",
        multiple=True,
        metavar="PATH",
        help="Let the application really change this file or folder.",
    )
    network = click.option(
        "--allow-network", is_flag=True, help="Let it reach the network and local servers."
    )
    unconfined = click.option(
        "--unconfined", is_flag=True, help="Let it do all that you can. Its clicks are real."
    )
    return write(network(unconfined(command)))


def _notice(access: Access) -> str:
    if access.unconfined:
        return _UNCONFINED
    paths = ", ".join(access.allow_write)
    files = f"only {paths}" if paths else "none of your files (--allow-write)"
    network = "the network" if access.allow_network else "no network (--allow-network)"
    return printable(f"The application is confined: it can change {files}, and reach {network}.")


@click.command("test-gui")
@click.argument("app")
@click.option("--cover", multiple=True, metavar="PATH", help="Default: APP's own code.")
@click.option("--steps", type=click.IntRange(1), help=f"In all. Default: {_DEFAULT_STEPS}.")
@click.option("--minutes", type=float, help="In all, instead of --steps.")
@click.option("--seed", type=click.IntRange(0), default=0, help="Default: 0.")
@click.option(
    "--strategy",
    type=click.Choice(["learner", "monkey"]),
    default="learner",
    help="Default: learner.",
)
@click.option("-o", "--output", metavar="RUN", help="Default: runs/APP-gui.")
@_access_options
def test_gui(
    app: str,
    cover: tuple[str, ...],
    steps: int | None,
    minutes: float | None,
    seed: int,
    strategy: str,
    output: str | None,
    allow_write: tuple[str, ...],
    allow_network: bool,
    unconfined: bool,
) -> None:
    """Explore a PySide6 or PyQt6 application for coverage and crashes.

    APP is a script, a module or file.py:callable. Exit status 1: it found a crash; 0: none.
    """
    from wm.gui.tester import exports, folder, run, session

    if steps is not None and minutes is not None:
        raise BadInput("Give --steps or --minutes, not both.")
    if minutes is not None and not 0 < minutes < math.inf:
        raise BadInput(f"--minutes must be a number above 0, not {minutes}")
    limits = (steps or _DEFAULT_STEPS, math.inf) if minutes is None else (math.inf, 60 * minutes)
    path = absolute(output) if output else Path("runs", f"{_name(app)}-gui")
    options = {"app": app, "cover": list(cover), "seed": seed, "strategy": strategy}
    earlier = folder.check(path, options)
    access = Access.checked(allow_write, allow_network, unconfined)
    with run.application(app, cover, access) as application:
        click.echo(_notice(access), err=True)
        try:
            tester = session.Session(application, run.STRATEGIES[strategy], seed)
            application.start()  # One that cannot start leaves no folder behind.
        except BadInput:
            if earlier:  # Nor may it pass. The next run writes this file again from its steps.
                (path / folder.JUNIT).unlink(missing_ok=True)
            raise
        with locked(path):
            results = run.Run(path, tester, options).test(*limits)
    if results["repeated"]:
        click.echo(f"{exports.REPEATED} To test more, raise --steps or --minutes.")
    click.echo("coverage: {covered} of {statements} statements".format_map(results["coverage"]))
    click.echo(f"steps: {results['steps']} in {results['seconds']:.1f} s")
    for name in results["findings"]:
        click.echo(f"finding: {path / folder.FINDINGS / name}.json")
    click.echo(f"report: {path / folder.REPORT}")
    raise click.exceptions.Exit(1 if results["findings"] else 0)


def _name(app: str) -> str:
    """Many a script is called main.py, and its folder says more."""
    script = Path(app.partition(":")[0].removesuffix(".py").removesuffix(".pyw"))
    name = script.absolute().parent.name if script.name.strip("_") == "main" else script.name
    return re.sub(r"[^\w.-]", "_", name)[:60]


@click.command()
@click.argument("file")
@_access_options
def replay(file: str, allow_write: tuple[str, ...], allow_network: bool, unconfined: bool) -> None:
    """Repeat the steps of a finding. Exit status 1: it still crashes; 0: it does not."""
    from wm.gui.findings import replay as repeat_steps

    access = Access.checked(allow_write, allow_network, unconfined)
    finding = repeat_steps(Path(file).expanduser(), access)
    if finding:
        click.echo(printable(f"{finding['traceback'].rstrip()}\nReproduced: {finding['name']}"))
        raise click.exceptions.Exit(1)
    click.echo("No crash.")


COMMANDS = [test_gui, replay]
