import os
from pathlib import Path
from typing import Any

import click

from npudoctor.cli import options as o
from npudoctor.text import default_folder


@click.command(short_help="Where does it run? One table of models by targets.")
@click.argument("models", nargs=-1)
@click.option("--target", "targets", multiple=True, metavar="NAME", help="Default: all that need no download.")
@click.option(
    "--from", "merged", multiple=True, type=o.PATH, metavar="FILE", help="Add this report.json or bundle to the table."
)
@click.option("--junit", type=o.PATH, metavar="FILE", help="Write JUnit XML here.")
@o.together(o.graph, o.batch, o.judging, o.diagnose, o.limits)
def matrix(
    models: tuple[str, ...],
    targets: tuple[str, ...],
    merged: tuple[Path, ...],
    junit: Path | None,
    diagnose: bool,
    out: Path | None,
    **values: Any,
) -> int:
    """Tests each of MODELS on each target, and names the culprit of each failure. It exits with 1 if any cell fails.

    \b
    Examples:
      npudoctor matrix model.onnx
      npudoctor matrix a.onnx b.onnx --target lunar-lake --target webgpu
      npudoctor matrix --from laptop/bundle.zip --from desktop/report.json
    """
    if not (models or merged):
        raise click.UsageError("Name a model, or a report with --from.")
    if targets and not models:
        raise click.UsageError("--target needs a model to test.")
    from npudoctor.cli.display import Display
    from npudoctor.jobs import matrix as job
    from npudoctor.jobs.output_files import guard_junit
    from npudoctor.report.junit import write_for_ci

    if junit:
        guard_junit(junit)
    given, options, summary = o.typed_settings(values), o.run_options(values), os.environ.get("GITHUB_STEP_SUMMARY")
    folder, outputs = out or default_folder("matrix"), [Path(file) for file in (junit, summary) if file]
    with Display() as display:
        report = job.matrix(models, targets, given, merged, folder, options, display, display.show, diagnose, outputs)
    write_for_ci(report, junit, summary)
    return report.exit_code
