"""The commands that test a GUI."""

from pathlib import Path

import click


@click.command()
@click.argument("file")
def replay(file: str) -> None:
    """Repeat the clicks of a finding. Exit status 1: it still crashes; 0: it does not."""
    from wm.gui.findings import replay as repeat_clicks

    finding = repeat_clicks(Path(file).expanduser())
    if finding:
        click.echo(f"{finding['traceback'].rstrip()}\nReproduced: {finding['name']}")
        raise click.exceptions.Exit(1)
    click.echo("No crash.")


COMMANDS = [replay]
