"""Intel's NPU generations, from OpenVINO's src/plugins/intel_npu/README.md."""

from collections.abc import Sequence
from typing import NamedTuple

from packaging.version import Version

from npudoctor.errors import InputError
from npudoctor.host.facts import Check

# By PCI device ID (vendor 8086).
NPUS = {
    "7D1D": ("Meteor Lake", "3720"),
    "AD1D": ("Arrow Lake", "3720"),
    "643E": ("Lunar Lake", "4000"),
    "B03E": ("Panther Lake", "5010"),
    "FD3E": ("Wildcat Lake", "5020"),
    "D71D": ("Nova Lake", "6010"),
}
PLATFORMS = {name.lower().replace(" ", "-"): code for name, code in NPUS.values()}
_FIRST_TO_PREFER_PLUGIN = Version("2026.1")


class FoundNpu(NamedTuple):
    pci_id: str | None = None
    driver: str = ""
    checks: Sequence[Check] = ()


def platform_code(name: str) -> str:
    key = name.strip().lower().replace(" ", "-").replace("_", "-")
    if key in PLATFORMS.values():
        return key
    if key not in PLATFORMS:
        known = ", ".join(f"{name} ({code})" for name, code in PLATFORMS.items())
        raise InputError(f"Unknown NPU platform {name!r}. Use one of: {known}.")
    return PLATFORMS[key]


def defaults_to_driver(code: str | None, release: str | None) -> bool:
    """Says whether OpenVINO is known to leave the compile on such an NPU to the driver, unless told otherwise."""
    return code == PLATFORMS["meteor-lake"] or bool(release and Version(release) < _FIRST_TO_PREFER_PLUGIN)


def platform_name(code: str) -> str:
    return "/".join(name for name, known in NPUS.values() if known == code) or code
