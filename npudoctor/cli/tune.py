from pathlib import Path
from typing import Any

import click

from npudoctor.cli import options as o
from npudoctor.text import default_folder


@click.command(short_help="Where does the time go, and what would be faster?")
@click.argument("models", nargs=-1, required=True)
@click.option("-o", "--output", type=o.PATH, metavar="FILE", help="Look for a faster spelling, and write it here.")
@click.option(
    "--device", "devices", multiple=True, metavar="NPU|GPU|CPU", help="Repeat for several. Default: all that are there."
)
@click.option(
    "--batch",
    "batches",
    multiple=True,
    type=o.BATCH,
    metavar="N",
    help="Repeat for several. Default: 1, 4 and 16 on a device, and 1 offline.",
)
@click.option(
    "--repeats", type=click.IntRange(2, 1000), default=5, metavar="N", help="Timed rounds after the warm-up; default 5."
)
@click.option("--seconds", type=o.SECONDS, default=0.5, metavar="SECONDS", help="The length of a round; default 0.5.")
@o.together(o.app, o.config, o.runtime, o.graph, o.inputs, o.judging, o.limits)
def tune(
    models: tuple[str, ...],
    devices: tuple[str, ...],
    batches: tuple[int, ...],
    repeats: int,
    seconds: float,
    out: Path | None,
    output: Path | None,
    inputs: tuple[Path, ...],
    **values: Any,
) -> int:
    """Times MODELS over devices, scale8, layout and batch, and checks each result against FP32.

    It says where the first one's time goes, and why. With no device, that is the compiler's estimate.
    Variants of one ONNX model are compared with the first.

    \b
    Examples:
      npudoctor tune model.bin.gz
      npudoctor tune model.onnx --target lunar-lake -o faster.onnx
      npudoctor tune net.fp32.onnx net.fp16.onnx net.uint8.onnx --device CPU --board 9
    """
    from npudoctor.cli.display import Display
    from npudoctor.jobs import tune as job
    from npudoctor.jobs.output_files import files_of
    from npudoctor.settings import changed, validated

    request = o.request(values)
    settings, timing = request.settings, {"rounds": repeats, "seconds": seconds}
    named = [validated(changed(settings, {"device": device})).device for device in devices]
    if values["target"] and not named:
        named = [settings.device]
    with Display() as display:
        folder, options = out or default_folder(models[0], "tune"), o.run_options(values)
        grid, read = (settings, named, batches, timing), files_of(request)
        return job.tune(models, *grid, folder, options, display, display.show, read, output, inputs).exit_code
