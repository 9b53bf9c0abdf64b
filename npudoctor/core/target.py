"""Where a model runs, and the little that a toolchain must tell for a trial to run there."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from npudoctor.loader.plan import Where
from npudoctor.precision.arithmetic import Arithmetic
from npudoctor.supervisor.child import Command
from npudoctor.supervisor.outcome import Outcome

if TYPE_CHECKING:
    from npudoctor.numerics.accuracy import Precision

Reach = Literal["compile", "emulate", "simulate", "run"]
DEVICE_STAGES = ("load", "infer", "benchmark")


@dataclass(frozen=True)
class Target:
    """Where a model runs."""

    toolchain: Toolchain
    device: str
    platform: str | None = None  # the chip to compile for or to simulate, in place of a device
    provider: str | None = None
    releases: Mapping[str, str] = field(default_factory=dict)  # by package; the rest are as installed
    options: Mapping[str, str] = field(default_factory=dict)
    cache: bool = False

    @property
    def label(self) -> str:
        return self.toolchain.label(self)

    @property
    def reach(self) -> Reach:
        return self.toolchain.reach(self)

    @property
    def infers(self) -> bool:
        return self.reach in ("simulate", "run")

    @property
    def emulates(self) -> bool:
        """Whether an emulation of FP16 stands in for the inference that it cannot do."""
        return not self.infers and self.toolchain.arithmetic(self, Outcome(verdict="pass")).narrows

    @property
    def uses_hardware(self) -> bool:
        """Whether a trial occupies an accelerator, which a bad one can leave in need of a reset."""
        return self.toolchain.uses_hardware(self)

    def flat(self) -> dict[str, Any]:
        where = {"device": self.device, "platform": self.platform, "runtime": self.toolchain.runtime}
        return {**where, "provider": self.provider, **self.releases, "cache": self.cache, **self.options}


class WitnessTarget(NamedTuple):
    """A target that gives reference outputs."""

    name: str
    target: Target
    most_nodes: float = math.inf
    most_weight_bytes: float = math.inf
    quick_work: float = 0  # nodes times fed values, up to which it is asked for a second opinion
    cuts_integers: bool = False  # to 32 bits


@dataclass(frozen=True)
class NamedTarget:
    """One word for `--target`."""

    name: str
    description: str
    target: Target


class Toolchain(ABC):
    """A runtime, with the compiler and the driver below it. It must define only `command`, and may take on roles."""

    runtime: str  # its name in `Settings` and in the report
    title: str
    suffixes: Sequence[str] = (".onnx",)  # of the files that it reads
    has_loader = False  # whether the script that `fix` writes can open a part there
    runs_beside_python = True  # so that the user's program could use that script at all

    def claims(self, runtime: str, provider: str | None) -> bool:
        return runtime == self.runtime

    def named_targets(self) -> Sequence[NamedTarget]:
        return ()

    def option_name(self, key: str) -> str:
        return key

    def checked(self, target: Target) -> Target:
        """Returns the target with its names in their usual spelling, or raises InputError."""
        return target

    def label(self, target: Target) -> str:
        return target.device

    def reach(self, target: Target) -> Reach:
        return "compile" if target.platform else "run"

    def uses_hardware(self, target: Target) -> bool:
        return self.reach(target) == "run" and target.device != "CPU"

    def runs_side_by_side(self, target: Target) -> bool:
        return not self.uses_hardware(target)

    def device_stages(self, target: Target) -> Sequence[str]:
        """Returns the stages that touch the device, in which a kill or a crash may reset it."""
        return DEVICE_STAGES

    def needs_static_shapes(self, target: Target) -> bool:
        return False

    @abstractmethod
    def command(self, target: Target, folders: Sequence[Path], stack_mb: int | None) -> Command:
        """Returns the probe: any program that speaks probes/channel.py. `folders` are from `fetch`."""

    def request(self, target: Target, cache: str) -> dict[str, Any]:
        """Returns the part of a probe's request that says where to run."""
        where = {"device": target.device, "platform": target.platform, "provider": target.provider}
        return where | {"properties": dict(target.options), "cache": cache if target.cache else None}

    def where(self, target: Target) -> Where:
        """Returns how that script opens a part, as it was verified."""
        return Where(runtime=self.runtime, device=target.device, options=dict(target.options))

    def precision(self, target: Target, outcome: Outcome) -> Precision:
        return "f32" if target.device == "CPU" else "f16"

    def freezes_defaults(self, target: Target) -> bool:
        """Says whether it reads an input that has a default as a constant, which no feed can change."""
        return False

    def arithmetic(self, target: Target, outcome: Outcome) -> Arithmetic:
        """Returns what is known of how the target computes in FP16."""
        return Arithmetic(narrows=self.precision(target, outcome) == "f16")

    def implementation(self, target: Target) -> str:
        """Returns a name that is the same for targets that share their kernels or their reader."""
        return self.runtime


class Role:
    """Something more that a toolchain can do, by inheriting it. Each caller asks only for the role that it needs."""

    @classmethod
    def of(cls, target: Target) -> Self:
        """Returns the target's toolchain or, if that lacks this role, the defaults."""
        return target.toolchain if isinstance(target.toolchain, cls) else cls()
