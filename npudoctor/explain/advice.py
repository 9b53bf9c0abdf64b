"""What to do about a match, from the log's own toolchain or else from what is general."""

import re
from collections.abc import Callable

from npudoctor.explain.catalogs import Blame, Catalog, Command, Kind
from npudoctor.explain.log import Log, first_values
from npudoctor.text import shell_words

HasRewrite = Callable[[str], bool]  # of one of ONNX's operators


def advice_for(kind: Kind | None, log: Log, toolchain: Catalog | None) -> str:
    """Gives the most specific advice for a kind of fault, or nothing if only a check of the model can tell."""
    advisers = [catalog for catalog in log.applicable if catalog is toolchain or _is_shared(catalog, log)]
    return next((catalog.advice[kind] for catalog in advisers if kind and kind in catalog.advice), "")


def settling_command(blames: Blame, log: Log, toolchain: Catalog | None) -> Command:
    """Gives the command that would tell more, with the files and the target that the log names."""
    if blames == "set-up":
        run = toolchain.set_up_command if toolchain and toolchain.set_up_command else "npudoctor targets"
        return Command(run, "shows what is installed")
    check = f"npudoctor check {{model}}{_target(log, toolchain)}"
    return _filled(
        _programs_own(log) or Command(check, "finds the part of the model that fails, and tries remedies"), log
    )


def rewrite_for(operator: str, log: Log, toolchain_name: str | None, has_rewrite: HasRewrite) -> Command | None:
    """Gives the command that respells an operator, if it has a rewrite and the model is the user's to change."""
    toolchain = next((catalog for catalog in log.applicable if catalog.name == toolchain_name), None)
    name = toolchain.onnx_operators.get(operator, operator) if toolchain else operator
    if _programs_own(log) or not name.isalnum() or not has_rewrite(name):
        return None
    does = f"tries other spellings of {name} in an ONNX model, and keeps one only if it passes"
    return _filled(Command(f"npudoctor fix {{model}}{_target(log, toolchain)} -o fixed.onnx", does), log)


def _programs_own(log: Log) -> Command | None:
    return next((command for catalog in log.shown for command in catalog.commands if log.has(command.when)), None)


def _target(log: Log, toolchain: Catalog | None) -> str:
    runs_on = toolchain or next((catalog for catalog in log.shown if catalog.role == "runtime"), None)
    targets = runs_on.targets if runs_on else {}
    return next((f" --target {word}" for word, pattern in targets.items() if log.has(pattern)), "")


def _filled(command: Command, log: Log) -> Command:
    files = {"model": "MODEL", "config": "CONFIG"} | first_values((catalog.files for catalog in log.shown), log.text)
    return Command(command.run.format_map({name: _quoted(path) for name, path in files.items()}), command.does)


def _is_shared(catalog: Catalog, log: Log) -> bool:
    return catalog.role != "toolchain" and any(catalog is shown for shown in log.shown)


def _quoted(path: str) -> str:
    """For the shell of the machine that wrote the log."""
    return shell_words([path], windows=bool(re.search(r"\\|^[A-Za-z]:", path)))
