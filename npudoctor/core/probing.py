"""Starts the probes that are written in Python."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from npudoctor.core.target import Target, Toolchain
from npudoctor.core.toolchain import Narrator
from npudoctor.supervisor.child import Command
from npudoctor.supervisor.system import python_with_stack

_PACKAGE = Path(__file__).parents[1]
# Inside the package in a wheel, beside it in a checkout.
PROBES = next(folder for folder in (_PACKAGE / "probes", _PACKAGE.parent / "probes") if folder.is_dir())


class PythonToolchain(Toolchain, Narrator):
    """A toolchain whose child side is the module `PROBE_probe`, in probes/ or on the import path."""

    probe: str

    def probe_name(self, target: Target) -> str:
        return self.probe

    def command(self, target: Target, folders: Sequence[Path], stack_mb: int | None) -> Command:
        python, needs = python_with_stack() if stack_mb else (sys.executable, {})
        path = [PROBES, *folders, needs.get("PYTHONPATH"), os.getenv("PYTHONPATH")]
        env = {
            **needs,
            "PYTHONPATH": os.pathsep.join(str(folder) for folder in path if folder),
            "PYTHONIOENCODING": "utf-8",
            "OPENBLAS_NUM_THREADS": "1",
        }
        return Command([python, str(PROBES / "probe.py"), self.probe_name(target)], env, stack_mb)
