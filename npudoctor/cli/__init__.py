"""The command line. Each command imports its job only when it runs, so that --help is quick."""

import sys
import traceback

import click

from npudoctor import __version__
from npudoctor.cli import check, env, explain, export, fix, matrix, record, reduce, run, smoke, targets, tune
from npudoctor.cli.interruptions import outlive_readers, stop_on_signals
from npudoctor.errors import BUG_EXIT_CODE, NpuDoctorError
from npudoctor.text import printable


@click.group(
    commands=[
        check.check,
        fix.fix,
        record.record,
        matrix.matrix,
        reduce.reduce,
        export.export,
        tune.tune,
        smoke.smoke,
        targets.targets,
        env.env,
        explain.explain,
        run.run,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, prog_name="npudoctor")
def npudoctor() -> None:
    """Finds out why a neural net crashes, hangs or goes wrong on an accelerator, and what to do about it.

    \b
    Examples:
      npudoctor check model.bin.gz --app katago.exe      diagnose a KataGo net on the NPU
      npudoctor check model.onnx --target lunar-lake     compile for an NPU that you lack
      npudoctor fix model.onnx -o fixed.onnx             write a model that runs on the NPU
      npudoctor matrix model.onnx                        see where it runs
      npudoctor check --device CPU                       try npudoctor on a built-in net

    \b
    Exit codes: 0 it works; 1 it fails; 2 bad usage or input; 3 the device or runtime
    is unavailable; 4 no verdict in the time allowed; 70 a bug in npudoctor; 130 interrupted.
    """


def main() -> None:
    outlive_readers()
    stop_on_signals()
    try:
        # Click would expand ~, $NAME and * in arguments on Windows, also in those meant for `run`.
        code = npudoctor.main(prog_name="npudoctor", standalone_mode=False, windows_expand_args=False)
    except click.ClickException as error:
        error.show()
        code = 2
    except click.Abort:
        code = 130
    except NpuDoctorError as error:
        code = _complain(str(error), error.exit_code)
    except OSError as error:
        code = _complain(
            f"{error.filename or 'A file'} cannot be used: {error.strerror or error}. "
            "Check the disk and its permissions.",
            2,
        )
    except Exception as error:
        traceback.print_exc()
        code = _complain(f"npudoctor itself failed, which says nothing about your model: {error!r}", BUG_EXIT_CODE)
    sys.exit(code)


def _complain(message: str, code: int) -> int:
    click.echo(f"Error: {printable(message)}", err=True)
    return code
