"""The NPU's driver stack on Windows, from the registry and the PnP manager, which speak no language."""

import sys

assert sys.platform == "win32"

import ctypes
import os
import winreg
from pathlib import Path

from npudoctor.host.facts import NPUS, UNDER_WINE, Machine
from npudoctor.host.windows_checks import driver_checks, stray_libraries

_PCI = r"SYSTEM\CurrentControlSet\Enum\PCI"
_FIRST_WINDOWS_11_BUILD = 22000


def inspect() -> Machine:
    build = sys.getwindowsversion().build
    wine = UNDER_WINE if hasattr(ctypes.WinDLL("ntdll"), "wine_get_version") else ""
    cpu = _value(r"HARDWARE\DESCRIPTION\System\CentralProcessor\0", "ProcessorNameString")
    machine = Machine(f"Windows {11 if build >= _FIRST_WINDOWS_11_BUILD else 10} build {build}{wine}", cpu)
    devices = (
        name for name in _subkeys(_PCI) if name.upper().startswith("VEN_8086&DEV_") and name[13:17].upper() in NPUS
    )
    for device in devices:
        for instance in _subkeys(rf"{_PCI}\{device}"):
            if (problem := _problem_code(rf"PCI\{device}\{instance}")) is not None:
                driver_key = _value(rf"{_PCI}\{device}\{instance}", "Driver")
                machine.npu_id = device[13:17].upper()
                machine.driver = _value(rf"SYSTEM\CurrentControlSet\Control\Class\{driver_key}", "DriverVersion")
                loader = Path(os.environ.get("SYSTEMROOT", ""), "System32", "ze_loader.dll")
                machine.checks = driver_checks(problem, machine.driver, loader)
    machine.checks.append(stray_libraries(os.environ.get("PATH", "").split(os.pathsep)))
    return machine


def _subkeys(path: str) -> list[str]:
    try:
        with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, path) as key:
            return [winreg.EnumKey(key, index) for index in range(winreg.QueryInfoKey(key)[0])]
    except OSError:
        return []


def _value(path: str, name: str) -> str:
    try:
        with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, path) as key:
            return str(winreg.QueryValueEx(key, name)[0]).strip()
    except OSError:
        return ""


def _problem_code(instance_id: str) -> int | None:
    """Device Manager's code, 0 if all is well. None for a device that only the registry remembers."""
    manager = ctypes.WinDLL("cfgmgr32")
    node, status, problem = ctypes.c_ulong(), ctypes.c_ulong(), ctypes.c_ulong()
    if manager.CM_Locate_DevNodeW(ctypes.byref(node), instance_id, 0):
        return None
    if manager.CM_Get_DevNode_Status(ctypes.byref(status), ctypes.byref(problem), node, 0):
        return None
    return problem.value
