"""What is known of the machine, before anything is concluded from it."""

from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

# By PCI device ID (vendor 8086), from OpenVINO's src/plugins/intel_npu/README.md.
NPUS = {
    "7D1D": ("Meteor Lake", "3720"),
    "AD1D": ("Arrow Lake", "3720"),
    "643E": ("Lunar Lake", "4000"),
    "B03E": ("Panther Lake", "5010"),
    "FD3E": ("Wildcat Lake", "5020"),
    "D71D": ("Nova Lake", "6010"),
}
UNDER_WINE = " under Wine"  # ends the name of such a system
Status = Literal["ok", "warning", "failed"]


class Check(Struct):
    name: str
    status: Status
    detail: str
    fix: str = ""


@dataclass
class Machine:
    system: str
    cpu: str
    npu_id: str | None = None
    driver: str = ""  # whatever changes when the driver does
    checks: list[Check] = field(default_factory=list)  # those particular to the operating system
