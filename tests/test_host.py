import json
import os
import platform
import sys
from datetime import datetime

import psutil
import pytest
from support import ROOT, cli, linux_only

from npudoctor.cli.options import given_settings
from npudoctor.core.packages import installed
from npudoctor.core.target import Target
from npudoctor.host.event_parsing import parse_kernel_log, parse_windows_events, tie_to_trials
from npudoctor.host.facts import Absence, Check, Hardware
from npudoctor.host.gpus import linux_gpus
from npudoctor.host.machine import relevant_variables
from npudoctor.host.processor import processor_check
from npudoctor.jobs.environment import excusing_absences
from npudoctor.supervisor.capture import BoundedLog
from npudoctor.supervisor.child import Child, Command
from npudoctor.supervisor.watchdog import Limits
from npudoctor.text import decode
from npudoctor.toolchains.onnxruntime import nvidia
from npudoctor.toolchains.onnxruntime.toolchain import wheel_check
from npudoctor.toolchains.openvino.hardware import NO_INTEL_NPU, npu_hardware
from npudoctor.toolchains.openvino.npu_linux import find_npu
from npudoctor.toolchains.openvino.toolchain import OPENVINO
from npudoctor.toolchains.openvino.windows_checks import driver_checks, driver_fit, stray_libraries

NPU = npu_hardware(None)
LUNAR_LAKE = {
    "proc/cpuinfo": "processor\t: 0\nmodel name\t: Intel(R) Core(TM) Ultra 7 258V\n",
    "sys/bus/pci/devices/0000:00:0b.0/vendor": "0x8086\n",
    "sys/bus/pci/devices/0000:00:0b.0/device": "0x643e\n",
    "sys/bus/pci/devices/0000:00:0b.0/driver": "",
    "sys/module/intel_vpu/version": "1.0.0\n",
    "lib/firmware/updates/intel/vpu/vpu_40xx_v1.bin": "",
    "dev/accel/accel0": "",
    "usr/lib/x86_64-linux-gnu/libze_loader.so.1": "",
    "usr/lib/x86_64-linux-gnu/libze_intel_npu.so.1": "",
    "usr/lib/x86_64-linux-gnu/libnpu_driver_compiler.so": "",
}


def problems(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    machine = find_npu(root)
    assert machine.pci_id == "643E"
    return {check.name: check.fix for check in machine.checks if check.status != "ok"}


@linux_only
@pytest.mark.parametrize(
    ("missing", "line", "fix"),
    [
        ("module", "Kernel module", "modprobe"),
        ("0b.0/driver", "Kernel module", "dmesg"),
        ("firmware", "Firmware", "intel-fw-npu"),
        ("accel0", "Device node", "dmesg"),
        ("libze_loader", "Level Zero", "libze1"),
        ("libze_intel_npu", "NPU driver", "intel-level-zero-npu"),
        ("compiler", "Driver's compiler", "intel-driver-compiler-npu"),
    ],
)
def test_each_missing_part_of_the_linux_stack_has_its_fix(missing, line, fix, tmp_path):
    found = problems(tmp_path, {name: text for name, text in LUNAR_LAKE.items() if missing not in name})
    assert list(found) == [line] and fix in found[line]


@linux_only
def test_a_closed_device_node_and_a_stale_library(tmp_path, monkeypatch):
    assert not problems(tmp_path, LUNAR_LAKE)
    monkeypatch.setattr("os.access", lambda *arguments: False)
    group = f"render:x:{(tmp_path / 'dev/accel/accel0').stat().st_gid}:\n"
    found = problems(tmp_path, {"etc/group": group, "usr/local/lib/libze_intel_vpu.so.1": ""})
    assert "usermod -aG render" in found["Device node"] and "libze_intel_vpu.so*" in found["Stale driver"]
    assert find_npu(tmp_path).checks[-1].status == "failed"


@pytest.mark.parametrize(
    ("build", "openvino", "status"),
    [(4841, "2026.2.1", "ok"), (5600, "2025.4.1", "ok"), (4512, "2026.2.1", "warning"), (3104, "2026.0.0", "warning")],
)
def test_the_windows_driver_against_the_openvino_release(build, openvino, status):
    assert driver_fit(f"32.0.100.{build}", openvino).status == status


def test_a_disabled_windows_device_and_a_stray_dll(tmp_path):
    device, driver, loader = driver_checks(22, "32.0.100.4841", tmp_path / "ze_loader.dll")
    assert "Enable device" in device.fix and (driver.status, loader.status) == ("ok", "failed")
    assert stray_libraries([str(tmp_path), ""]).status == "ok"
    (tmp_path / "openvino.dll").write_text("not a library")
    assert stray_libraries([f'"{tmp_path}"']).status == "warning"


def test_wheels_that_overwrite_each_other():
    assert wheel_check({"onnxruntime": "1", "onnxruntime-ep-openvino": "2"}).status == "ok"
    clash = wheel_check({"onnxruntime": "1", "onnxruntime-openvino": "2"})
    assert clash.status == "failed" and "uninstall -y onnxruntime onnxruntime-openvino" in clash.fix


def test_variables_go_in_by_allow_list(monkeypatch):
    monkeypatch.setenv("OV_NPU_LOG_LEVEL", "LOG_DEBUG")
    monkeypatch.setenv("OV_LICENSE", "mine")
    assert "OV_NPU_LOG_LEVEL" in relevant_variables(NPU) and "OV_LICENSE" not in relevant_variables(NPU)


def test_env_on_this_machine(tmp_path):
    done = cli("env", "--json", cwd=tmp_path)
    lines = {line["name"]: line for line in json.loads(done.stdout)}
    assert platform.python_version() in lines["System"]["detail"]
    assert lines["Memory"]["detail"].startswith(f"{psutil.virtual_memory().total / 2**30:.1f} GB")
    assert installed("openvino") in lines["OpenVINO"]["detail"] and lines["ONNX Runtime"]["status"] == "ok"
    assert "logical cores" in lines["CPU details"]["detail"] and not list(tmp_path.iterdir())
    if lines["NPU"]["status"] == "failed":
        refused = cli("check", cwd=tmp_path)
        assert (done.returncode, refused.returncode) == (3, 3)
        assert lines["NPU"]["detail"] in refused.text and "--platform lunar-lake" in refused.text


def record(number, time, fields, message, named=True):
    data = "".join(f"<Data{f' Name={name!r}' * named}>{value}</Data>" for name, value in fields.items())
    return (
        "<Event xmlns='http://schemas.microsoft.com/win/2004/08/events/event'><System>"
        f"<EventID Qualifiers='0'>{number}</EventID><TimeCreated SystemTime='{time}.1234567Z'/></System>"
        f"<EventData>{data}</EventData><RenderingInfo><Message>{message}</Message></RenderingInfo></Event>\r\n"
    )


def crash_report(process, message="", named=True):
    names = "AppName AppVersion AppTimeStamp ModuleName ModuleVersion ModuleTimeStamp ExceptionCode FaultingOffset"
    fields = dict.fromkeys(names.split(), "") | {"ProcessId": process}
    fields |= {"AppName": "katago.exe", "ModuleName": "npu.dll", "ExceptionCode": "c00000fd"}
    return record(1000, "2026-09-05T10:00:00", fields, message, named)


def timeout_report(time, bucket, stamp, message, named):
    names = "Bucket BucketType EventName Response CabId P1 P2 P3 P4 P5 P6 P7 P8 P9 P10 AttachedFiles"
    fields = dict.fromkeys([*names.split(), "StorePath", "AnalysisSymbol", "Rechecking", "ReportId"], "")
    fields |= {"Bucket": bucket, "EventName": "LiveKernelEvent", "Response": message, "P1": "141"}
    fields["AttachedFiles"] = rf"\\?\C:\WINDOWS\LiveKernelReports\WATCHDOG\WATCHDOG-{stamp}.dmp"
    return record(1001, time, fields, message, named)


@pytest.mark.parametrize(("message", "named"), [("Not available", True), ("不可用", False), ("Nicht verfügbar", False)])
def test_windows_events_in_any_language_are_counted_once_and_tied_to_their_trial(message, named):
    xml = "".join(
        [
            timeout_report("2026-09-01T10:06:00", "", "20260901-1005", message, named),
            timeout_report("2026-09-03T08:00:00", "LKD_0x141_Tdr:6_IMAGE_npu_kmd.sys", "20260901-1005", message, named),
            timeout_report("2026-09-01T10:21:00", "LKD_0x141_IMAGE_igdkmdn64.sys", "20260901-1020", message, named),
            timeout_report("2026-09-01T10:06:00", "LKD_0x141_IMAGE_npu_kmd.sys", "20260801-0900", message, named),
            crash_report("0x3560", message, named),
        ]
    )
    events = parse_windows_events(decode(f"<Events>{xml}</Events>".encode("utf-16")), NPU, {0x3560})
    assert events[-1].text == "katago.exe crashed in npu.dll with c00000fd"
    ten = datetime(2026, 9, 1, 10).timestamp()
    spans = [(1, ten, ten + 310, False), (2, ten + 310, ten + 340, True), (3, ten + 1190, ten + 1300, False)]
    assert [(event.source, event.trial) for event in tie_to_trials(events, spans)] == [("npu", 2), ("gpu", 3)]


def test_only_the_npus_kernel_lines_count():
    log = """2026-09-01T10:00:05+0200 host kernel: intel_vpu 0000:00:0b.0: [drm] *ERROR* ivpu_job_timeout_work(): Job timeout detected, heartbeat not progressed
2026-09-01T08:00:06,500000+00:00 intel_vpu 0000:00:0b.0: [drm] *ERROR* ivpu_pm_recovery_work(): Recovering the NPU (reset #1)
2026-09-01T10:00:07+0200 host kernel: xe 0000:00:02.0: [drm] Engine reset failed
2026-09-01T10:00:08+0200 host kernel: [drm] Initialized intel_vpu 1.0.0 for 0000:00:0b.0 on minor 0"""  # noqa: E501
    first, second = parse_kernel_log(log, NPU)
    assert second.time - first.time == 1.5 and second.text.endswith("(reset #1)")


def test_another_programs_event_with_the_same_number_is_not_a_crash():
    crash = crash_report("0x20")
    for provider, found in (("Application Error", 1), ("VMTools", 0)):
        xml = crash.replace("<System>", f"<System><Provider Name='{provider}'/>")
        assert len(parse_windows_events(f"<Events>{xml}</Events>", NPU, {0x20})) == found


@pytest.mark.parametrize(("process", "found"), [("0x35A0", 1), ("35a0", 1), ("0x35a4", 0), ("", 0)])
def test_only_the_crash_of_a_process_that_we_started_counts(process, found):
    assert len(parse_windows_events(crash_report(process, named=False), NPU, {0x35A0})) == found


def test_the_processors_features_however_they_are_spelled():
    facts = {"vendor_id_raw": "GenuineIntel", "family": 6, "model": 189, "flags": ["sse", "avx2", "avxvnni"]}
    assert processor_check(facts).detail == "GenuineIntel, family 6 model 189, avx2 avx_vnni"


def test_a_machine_without_openvino_has_no_failed_line_for_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    monkeypatch.setattr(OPENVINO, "hardware", lambda target: Hardware(checks=[NO_INTEL_NPU]))
    assert [type(line) for line in OPENVINO.environment(describe=None)] == [Absence]
    assert given_settings({"device": "cpu"})["provider"] == "CPUExecutionProvider"
    assert "package openvino" in OPENVINO.lacks(Target(OPENVINO, "CPU"), describe=None)


WITHOUT_MSVCP = """
import ctypes

class WinDLL(ctypes.WinDLL):
    def __init__(self, name, *more, **options):
        super().__init__(name.replace("msvcp140", "absent"), *more, **options)

ctypes.WinDLL = WinDLL
"""


@pytest.mark.skipif(sys.platform != "win32", reason="Windows only")
def test_a_missing_visual_cpp_runtime_is_named(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(WITHOUT_MSVCP)
    for package in ("openvino", "onnxruntime"):
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").write_text("raise ImportError('DLL load failed')")
    env = {"PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}"}
    lines = {line["name"]: line for line in json.loads(cli("env", "--json", cwd=tmp_path, env=env).stdout)}
    assert all("Microsoft.VCRedist.2015+.x64" in lines[runtime]["fix"] for runtime in ("OpenVINO", "ONNX Runtime"))


def test_a_program_that_cannot_start_is_a_quoted_error(tmp_path, scratch):
    (program := tmp_path / "broken.exe").write_bytes(b"\0 not a program")
    with Child(Command([str(program)], reports=False), scratch) as child:
        outcome = child.watch(Limits(seconds=60, memory_mb=1024, idle=30))
    assert outcome.verdict == "error" and "broken.exe cannot be started" in outcome.reason


@pytest.mark.parametrize(
    ("other", "statuses"),
    [
        (Check("WebGPU", "ok", "a software adapter"), ["failed", "ok"]),
        (Check("CUDA GPU", "ok", ""), ["warning", "ok"]),
        (Check("NPU", "ok", "another vendor's"), ["ok"]),
        (Check("NPU", "failed", "another vendor's has no driver"), ["failed"]),
    ],
)
def test_a_missing_npu_fails_only_on_a_machine_with_no_accelerator(other, statuses):
    assert [line.status for line in excusing_absences([Absence("NPU", "failed", "none"), other])] == statuses


def write_all(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def test_only_the_gpus_that_a_container_was_given_are_listed(tmp_path):
    about = "sys/class/drm/renderD{}/device/uevent".format
    files = {about(128): "DRIVER=xe", about(129): "DRIVER=amdgpu\nPCI_ID=1002:744C", about(130): "DRIVER=vgem"}
    write_all(tmp_path, files | {"dev/dri/renderD129": "", "dev/dri/renderD130": ""})
    assert [line.detail for line in linux_gpus(tmp_path)] == ["/dev/dri/renderD129, PCI 1002:744C, driver amdgpu"]


@pytest.mark.parametrize(
    ("said", "status", "detail"),
    [
        ("NVIDIA L4, 550.54.15, 23034 MiB\r\n", "ok", "NVIDIA L4, driver 550.54.15, memory 23034 MiB"),
        ("Driver/library version mismatch\n", "failed", "nvidia-smi says: Driver/library version mismatch"),
        (None, "ok", "Tesla T4, driver 535.104.05"),
    ],
)
def test_an_nvidia_gpu_with_its_program_or_without(said, status, detail, tmp_path, monkeypatch):
    version = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.104.05  Sat Aug 19 01:15:15 UTC 2023"
    write_all(
        tmp_path / "proc/driver/nvidia", {"version": version, "gpus/0/information": "Model: \t\t Tesla T4\nIRQ: 1"}
    )
    write_all(tmp_path, {"dev/nvidia0": ""})
    monkeypatch.setattr(nvidia.shutil, "which", lambda name: said and name)
    monkeypatch.setattr(nvidia, "_ask", lambda program: said)
    assert [(line.status, line.detail) for line in nvidia.gpu_hardware(tmp_path).checks] == [(status, detail)]


def test_a_line_in_the_systems_code_page_is_read_beside_one_in_utf_8(monkeypatch):
    monkeypatch.setattr("locale.getencoding", lambda: "cp936")
    log = BoundedLog()
    log.add("围棋.bin.gz\r\n".encode() + "找不到指定的模块。\r\n".encode("cp936"))
    assert log.text() == "围棋.bin.gz\n找不到指定的模块。\n"
