from pathlib import Path
from typing import Any

import click

from npudoctor.cli import options as o
from npudoctor.text import printable


@click.command(short_help="What ONNX graph does KataGo build from this net?")
@click.argument("model")
@click.option("-o", "--output", required=True, type=o.PATH, metavar="FILE", help="The ONNX file to write.")
@o.together(o.graph, o.batch, o.config)
def export(model: str, output: Path, **values: Any) -> None:
    """Writes the graph that KataGo's ONNX backend builds from MODEL. The batch stays dynamic, unless given.

    \b
    Example:
      npudoctor export model.bin.gz -o model.onnx --masked --board 19
    """
    from npudoctor.cli.display import Display
    from npudoctor.jobs import export as job
    from npudoctor.jobs.output_files import files_of
    from npudoctor.settings import changed

    request = o.request(values)
    for warning in request.warnings:
        click.echo(printable(f"Warning: {warning}"), err=True)
    settings = changed(request.settings, {"batch": values["batch"]})
    with Display() as display:
        written = job.export(model, settings, output, display, files_of(request))
    click.echo(printable(written))
