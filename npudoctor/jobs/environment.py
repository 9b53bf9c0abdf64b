"""Are the driver, the firmware and the runtimes in order? And what can be tested from here?"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from msgspec import Struct

from npudoctor import toolchains
from npudoctor.core.installer import Installer
from npudoctor.core.target import NamedTarget, Reach
from npudoctor.core.toolchain import Describe, Inspector
from npudoctor.host.facts import Absence, Check
from npudoctor.host.gpus import gpu_checks
from npudoctor.host.machine import machine_checks
from npudoctor.host.processor import ask_about_processor
from npudoctor.trials.describing import describing


class TargetStatus(Struct):
    name: str
    description: str
    reach: Reach
    usable: bool  # now, with no download
    needs: str | None


def environment() -> list[Check]:
    """Returns the lines about the machine, its accelerators and the runtimes."""
    processor = ask_about_processor()
    with describing() as describe, ThreadPoolExecutor() as threads:
        inspectors = (toolchain for toolchain in toolchains.TOOLCHAINS if isinstance(toolchain, Inspector))
        lines = threads.map(lambda inspector: inspector.environment(describe), inspectors)
        found = [*gpu_checks(), *(check for checks in lines for check in checks)]
    return [*machine_checks(), processor.result(), *excusing_absences(found)]


def excusing_absences(checks: Sequence[Check]) -> list[Check]:
    """To lack one vendor's accelerator is a failure only on a machine that has none at all."""
    kinds = {c.name.split()[-1] for c in checks if not isinstance(c, Absence)} & {"NPU", "GPU"}
    return [
        Check(check.name, "warning", check.detail, check.fix) if kinds and isinstance(check, Absence) else check
        for check in checks
        if not (isinstance(check, Absence) and check.name in kinds)
    ]


def targets() -> list[TargetStatus]:
    """Returns each named target, and what this machine lacks for it. Nothing is downloaded."""
    with describing() as describe, ThreadPoolExecutor() as threads:
        return list(threads.map(lambda named: _status(named, describe), toolchains.named_targets()))


def _status(named: NamedTarget, describe: Describe) -> TargetStatus:
    target = named.target
    if missing := Installer.of(target).downloads(target):
        needs: str | None = f"A download on first use: {', '.join(missing)}."
    else:
        needs = Inspector.of(target).lacks(target, describe)
    return TargetStatus(named.name, named.description, target.reach, not needs, needs)
