from pathlib import Path
from typing import Any

import click

from npudoctor.cli import options as o
from npudoctor.text import default_folder


@click.command(
    short_help="What happens to my own program when it dies or hangs?",
    context_settings={"allow_interspersed_args": False},
)
@click.argument("command", nargs=-1, required=True)
@o.together(o.stack, o.watch)
def run(command: tuple[str, ...], stack_mb: int | None, out: Path | None, **values: Any) -> int:
    """Runs COMMAND under the supervisor, with its input and output passed through.

    After a crash it runs the program a second time, for a dump, unless --no-dumps is given.

    \b
    Example:
      npudoctor run -- katago.exe benchmark -model model.bin.gz -config gtp.cfg
    """
    from npudoctor.cli.display import Display
    from npudoctor.jobs import run as job

    with Display(beside_program=True) as display:
        folder = out or default_folder(Path(command[0]).stem, "run")
        return job.run(command, stack_mb, folder, o.run_options(values), display, display.show).exit_code
