from pathlib import Path
from typing import Any

import click

from npudoctor.cli import options as o
from npudoctor.text import default_folder, split_command


@click.command(short_help="What is the smallest graph that fails in the same way?")
@click.argument("model")
@click.option("-o", "--output", required=True, type=o.PATH, metavar="FILE", help="The reproducer to write.")
@click.option(
    "--check",
    "command",
    metavar="COMMAND",
    help="Your own test: it gets a model's path at {}, or last, and exits non-zero if that fails.",
)
@o.together(o.device, o.app, o.config, o.runtime, o.stack, o.graph, o.batch, o.inputs, o.judging, o.limits)
def reduce(
    model: str, output: Path, command: str | None, out: Path | None, inputs: tuple[Path, ...], **values: Any
) -> int:
    """Cuts MODEL down to the fewest nodes that fail in the same way.

    The exit code is the model's verdict: 1 if it fails, 0 if there is nothing to reduce.

    \b
    Examples:
      npudoctor reduce model.onnx -o small.onnx --platform lunar-lake
      npudoctor reduce model.onnx -o small.onnx --check "trtexec --onnx={}"
    """
    from npudoctor.cli.display import Display
    from npudoctor.jobs import reduce as job
    from npudoctor.jobs.output_files import files_of

    request, words = o.request(values), split_command(command) if command else []
    with Display() as display:
        folder, options = out or default_folder(model, "reduce"), o.run_options(values)
        return job.reduce(
            model, request.settings, output, folder, options, display, display.show, words, inputs, files_of(request)
        ).exit_code
