from pathlib import Path
from typing import Any

import click

from npudoctor.cli import options as o
from npudoctor.defaults import DEFAULT_MODEL


@click.command(short_help="Does it work on this device? If not: why, and what do I do?")
@click.argument("model", default=DEFAULT_MODEL)
@o.together(o.device, o.app, o.config, o.runtime, o.stack, o.graph, o.batch, o.inputs, o.judging, o.diagnose, o.limits)
@click.option("--try-versions", is_flag=True, help="Find the runtime's releases that work. This downloads them.")
def check(
    model: str, out: Path | None, diagnose: bool, try_versions: bool, inputs: tuple[Path, ...], **values: Any
) -> int:
    """Tests MODEL on a device. If it fails, finds the cause and a workaround, and writes a bundle to report.

    MODEL is a KataGo net, an ONNX or OpenVINO IR file, or a built-in shape such as katago:b40c768nbt.

    \b
    Examples:
      npudoctor check model.bin.gz --app katago.exe --config gtp.cfg
      npudoctor check katago:b40c768nbt --target lunar-lake --openvino 2026.2.1
      npudoctor check model.onnx --device GPU --shape image=1x3x224x224
    """
    from npudoctor.cli.display import Display
    from npudoctor.jobs import check as job

    request, options = o.request(values), o.run_options(values)
    with Display() as display:
        return job.check(
            model,
            request,
            out=out,
            options=options,
            diagnose=diagnose,
            try_versions=try_versions,
            inputs=inputs,
            progress=display,
            show=display.show,
        ).exit_code
