"""The user's own program, as a toolchain: a `--check` command, or whatever `run` supervises."""

from collections.abc import Sequence
from pathlib import Path

from npudoctor.core.target import Reach, Target, Toolchain
from npudoctor.supervisor.child import Command


class Program(Toolchain):
    """It passes by exiting with 0. Where its arguments have {}, it gets the graph's path."""

    runtime = "command"
    title = "your command"
    suffixes = (".onnx", ".xml")

    def __init__(self, argv: Sequence[str], label: str, is_checker: bool = False) -> None:
        self._argv, self._label, self._is_checker = list(argv), label, is_checker

    def label(self, target: Target) -> str:
        return self._label

    def reach(self, target: Target) -> Reach:
        return "compile"  # it gets no inputs from us, and gives no outputs

    def runs_side_by_side(self, target: Target) -> bool:
        return False  # it may use a device

    def command(self, target: Target, folders: Sequence[Path], stack_mb: int | None) -> Command:
        return Command(self._argv, stack_mb=stack_mb, reports=False, answers_by_exit_code=self._is_checker)


def checker(words: Sequence[str]) -> Target:
    """Returns the target for a `--check` command. With no {}, the graph's path goes last."""
    argv = words if any("{}" in word for word in words) else [*words, "{}"]
    return Target(Program(argv, "your --check command", is_checker=True), "CPU")
