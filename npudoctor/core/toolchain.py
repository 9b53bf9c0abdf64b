"""The roles of a toolchain that knows its vendor's stack: what to try, what a trial means, and the hardware."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from npudoctor.core.remedies import Remedy, SetOption, Skipped
from npudoctor.core.target import Role, Target
from npudoctor.host.facts import Check, Hardware
from npudoctor.supervisor.outcome import Outcome

IssueField = Literal["version", "system", "device", "framework", "model", "description", "steps", "log", "checklist"]
Describe = Callable[[Target], Outcome]  # asks a probe which devices there are


class Optimizer(NamedTuple):
    """A runtime's graph optimizer, whose passes can be switched off by name."""

    title: str
    off: SetOption
    key: str  # the option that takes the names, with commas between them
    passes: Sequence[str]


class Adviser(Role):
    """Knows what to try after a failure."""

    def remedies(self, target: Target, failure: Outcome, may_download: bool) -> Iterable[Remedy | Skipped]:
        return ()

    def optimizer(self, target: Target) -> Optimizer | None:
        return None

    def leave_to_cpu(self, target: Target) -> str | None:
        """Returns the option that takes the names of nodes to run on the CPU, one on each line."""
        return None

    def in_fp32(self, target: Target, operators: Collection[str]) -> SetOption | None:
        """Returns the option with which its compiler keeps these ONNX operators in FP32."""
        return None

    def without_device(self, target: Target, failure: Outcome) -> Target | None:
        """Returns a target that may show the same failure while it spares the device."""
        return None

    def is_refusal(self, failure: Outcome) -> bool:
        """Says whether a crash is only its compiler's way to refuse a graph, with the reason."""
        return False

    def stand_in(self, target: Target, failure: Outcome) -> tuple[Target, str] | None:
        """Returns what runs in place of a target that declined the model, and the warning that says so."""
        return None


class Narrator(Role):
    """Knows what a trial means, and whom to tell."""

    folders: Sequence[Path] = ()  # where its errors*.toml lie
    issue_form: Sequence[tuple[str, IssueField]] = (
        ("Describe the issue", "description"),
        ("To reproduce", "steps"),
        ("Model", "model"),
        ("Operating system", "system"),
        ("Device", "device"),
        ("Version", "version"),
        ("Log", "log"),
    )

    def probe_name(self, target: Target) -> str | None:
        """Returns the probe with which a bundle's repro.py shows the failure, if it can."""
        return None

    def ran_on(self, target: Target, outcome: Outcome) -> dict[str, str]:
        """Returns the releases, device and compiler that really ran, in words."""
        return {}

    def owner(self, target: Target, failure: Outcome, fails_elsewhere: bool) -> str:
        """Says whose bug it is when no trial pointed at the model. `fails_elsewhere`: through another runtime too."""
        return f"{target.toolchain.title} or what lies below it; no trial told them apart"

    def code_to_open(self, target: Target, path: str) -> list[str]:
        """Returns the lines with which a program opens that model on this target, or else just its path."""
        return [path]

    def reader(self, target: Target) -> str:
        return f"{target.toolchain.title}'s model reader"

    def caveats(self, target: Target, outcome: Outcome) -> Sequence[str]:
        """Returns warnings about how far this outcome can be believed."""
        return ()

    def not_tested(self, target: Target, outcome: Outcome) -> Sequence[str]:
        """Returns what a trial on this target cannot show."""
        return ()

    def if_unavailable(self, target: Target) -> Sequence[str]:
        """Returns the next steps for a target that could not be reached."""
        return ()


class Inspector(Role):
    """Knows the machine's devices and drivers."""

    def hardware(self, target: Target) -> Hardware:
        """Inspects the device and its driver, with no runtime."""
        return Hardware()

    def environment(self, describe: Describe) -> list[Check]:
        """Returns its lines for `env`."""
        return []

    def lacks(self, target: Target, describe: Describe) -> str | None:
        """Returns what this machine lacks to reach the target, or None if nothing."""
        outcome = describe(target)
        return None if outcome.passed else outcome.reason or outcome.status


def option_values(target: Target, values: Mapping[str, Sequence[str]], noun: str = "option") -> list[SetOption]:
    """Returns a remedy for each value that the target does not have yet."""
    return [SetOption(key, v, noun) for key, choices in values.items() for v in choices if target.options.get(key) != v]
