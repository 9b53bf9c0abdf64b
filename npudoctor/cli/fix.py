from pathlib import Path
from typing import Any

import click

from npudoctor.cli import options as o


@click.command(short_help="Give me a model that runs there.")
@click.argument("model")
@click.option("-o", "--output", required=True, type=o.PATH, metavar="FILE", help="The model to write.")
@o.together(o.device, o.app, o.config, o.runtime, o.stack, o.graph, o.batch, o.inputs, o.judging, o.limits)
def fix(model: str, output: Path, out: Path | None, inputs: tuple[Path, ...], **values: Any) -> int:
    """Removes MODEL's faults one by one, with static shapes, rewrites or a split, and writes the result.

    The exit code is 0 only if what it wrote is verified.

    \b
    Examples:
      npudoctor fix model.onnx -o fixed.onnx
      npudoctor fix model.onnx -o fixed.onnx --target lunar-lake --dim sequence_length=128
    """
    from npudoctor.cli.display import Display
    from npudoctor.jobs import fix as job

    request, options = o.request(values), o.run_options(values)
    with Display() as display:
        return job.fix(
            model, output, request, out=out, options=options, inputs=inputs, progress=display, show=display.show
        ).exit_code
