import os
from pathlib import Path
from typing import Any

import click

from npudoctor.cli import options as o
from npudoctor.text import default_folder


@click.command(short_help="Is this CI machine's accelerator sound?")
@click.argument("models", nargs=-1)
@click.option("--junit", type=o.PATH, metavar="FILE", help="Write JUnit XML here.")
@click.option("--baseline", type=o.PATH, metavar="report.json", help="Show what changed since this earlier run.")
@o.together(o.device, o.runtime, o.stack, o.graph, o.batch, o.judging, o.diagnose, o.limits)
def smoke(
    models: tuple[str, ...], junit: Path | None, baseline: Path | None, diagnose: bool, out: Path | None, **values: Any
) -> int:
    """Compiles, runs and compares a built-in ladder of small nets, or MODELS, or the models in a .toml file.

    \b
    Examples:
      npudoctor smoke --junit smoke.xml
      npudoctor smoke --platform lunar-lake
      npudoctor smoke models.toml --baseline last/report.json
    """
    from npudoctor.cli.display import Display
    from npudoctor.jobs import smoke as job
    from npudoctor.jobs.output_files import guard_junit
    from npudoctor.report.junit import write_for_ci
    from npudoctor.report.report import read_report

    if junit:
        guard_junit(junit)
    earlier, folder = read_report(baseline) if baseline else None, out or default_folder("smoke")
    given, options, summary = o.given_settings(values), o.run_options(values), os.environ.get("GITHUB_STEP_SUMMARY")
    read, outputs = [baseline] if baseline else [], [Path(file) for file in (junit, summary) if file]
    with Display() as display:
        report = job.smoke(models, given, folder, options, display, display.show, earlier, diagnose, read, outputs)
    write_for_ci(report, junit, summary)
    return report.exit_code
