from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from npudoctor.cli import options as o
from npudoctor.text import count, printable, shell_words

if TYPE_CHECKING:
    from npudoctor.jobs.record import Recorded
    from npudoctor.jobs.record_files import Saved

_NO_MODEL = (
    "The program opened no ONNX Runtime or OpenVINO model, so nothing was recorded. npudoctor sees only their Python "
    "packages, in a Python that reads PYTHONPATH: not under -I, -E or -S, in a container, or in a frozen program."
)


@click.command(
    short_help="Save what my own program feeds its models, for --inputs.",
    context_settings={"allow_interspersed_args": False},
)
@click.option(
    "-o",
    "--output",
    "folder",
    type=o.PATH,
    default="recorded-inputs",
    show_default=True,
    metavar="FOLDER",
    help="Gets a folder for each model.",
)
@click.argument("command", nargs=-1, required=True)
def record(command: tuple[str, ...], folder: Path) -> int:
    """Runs COMMAND, a Python program, and saves a sample of what it feeds to each ONNX Runtime or OpenVINO model.

    The program runs unchanged, in its own environment, and its exit code is this command's.

    \b
    Example:
      npudoctor record -o feeds -- python app.py photo.jpg
    """
    from npudoctor.jobs import record as job

    recorded = job.record(command, folder)
    for line in ("", *_summary(recorded)):
        click.echo(printable(line), err=True)  # the program's own output may be piped on
    return recorded.exit_code


def _summary(recorded: "Recorded") -> Iterator[str]:
    yield from (f"npudoctor could not record everything: {error}" for error in recorded.errors)
    if not (recorded.models or recorded.errors):
        yield _NO_MODEL
    yield from map(_about, recorded.models)
    if ready := [saved for saved in recorded.models if saved.folder]:
        yield "The files hold your data, and npudoctor puts none of it in a bundle. To test with them, run:"
        for saved in ready:
            yield "  " + shell_words(
                ["npudoctor", "check", _short(saved.model), "--inputs", _short(saved.folder or Path())]
            )


def _about(saved: "Saved") -> str:
    name = saved.model.name
    if not saved.folder:
        return f"{name}: nothing was recorded, as {saved.skipped or 'the program opened it but never ran it'}."
    text = (
        f"{name}: recorded {saved.feeds} of {count(saved.calls, 'call')}"
        if saved.calls
        else f"{name}: recorded its first call, which never returned"
    )
    if saved.run:
        text += f", {saved.run} of them in a row, each fed outputs of the one before"
    text += f". Others were left out, as {saved.skipped}." if saved.skipped else "."
    return text if saved.model.exists() else f"{text} That file is gone now, so name your own copy of it below."


def _short(path: Path) -> str:
    short = str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
    return str(path.absolute()) if short.startswith("-") else short
