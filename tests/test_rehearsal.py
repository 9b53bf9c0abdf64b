"""The README's command for players, from their folder to a config line, on children/laptop."""

import dataclasses
import functools
import gzip
import http.server
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import CHILDREN, ROOT, cli, needs_compiler

from npudoctor import Progress, read_report
from npudoctor.core.packages import install, installed
from npudoctor.families.katago import net
from npudoctor.families.katago.builtin import builtin_net
from npudoctor.supervisor.executables import with_stack_size

pytestmark = needs_compiler
CONFIG = "rules = chinese\r\nnumSearchThreads = 2\r\nonnxProvider = openvino\r\nonnxOpenVINODeviceType = NPU\r\n"


def words(part):
    """A part of a nested-bottleneck net, in version 15 of KataGo's format."""
    match part:
        case np.ndarray():
            return [b"@BIN@" + part.astype("<f4").tobytes()]
        case list() | tuple():
            return [word for item in part for word in words(item)]
        case net.Linear(name, weights):
            return words([name, weights.shape, (1, 1) if weights.ndim == 4 else (), weights])
        case net.Bias(name, weights):
            return words([name, weights.size, weights])
        case net.Act(name, kind):
            return words([name, f"ACTIVATION_{kind.upper()}"])
        case net.NormAct(name, scale, bias, _, act):
            return words([name, scale.size, 1e-20, 1, 1, 0 * scale, np.ones_like(scale), scale, bias, act])
        case net.Residual():
            return words(["ordinary_block", fields(part)])
        case net.Nested():
            return words(["nested_bottleneck_block", part.name, len(part.blocks), fields(part)[1:]])
        case str() | int() | float():
            return [str(part).encode()]
    return words(fields(part)) if part else []


def fields(part):
    return [getattr(part, field.name) for field in dataclasses.fields(part)]


def net_of_b40s_widths():
    made = builtin_net("b2c768nbt")
    header = [made.name, 15, 22, 19, *made.multipliers.values(), [0] * 8]
    trunk = ["trunk", 1, 768, 384, 256, 0, 128, [0] * 6, made.spatial, made.globals, made.blocks[0], made.tip]
    return gzip.compress(b"\n".join(words([header, trunk, made.policy, made.value])) + b"\n", 1)


@pytest.fixture(scope="module")
def players_folder(tmp_path_factory):
    """A build from before KataGo padded its batches, with OpenVINO 2026.2.1. Its program is only ever read."""
    folder = tmp_path_factory.mktemp("katago")
    program = with_stack_size(Path(sys.base_prefix, "python.exe"), 8)
    (folder / "katago.exe").write_bytes(program + b"loading a raw .onnx file is not supported\0")
    libraries = install("openvino==2026.2.1", Progress()) / "openvino/libs"
    for library in (libraries / "openvino.dll", *libraries.glob("*npu*.dll")):
        shutil.copy(library, folder)
    runtime = (Path(importlib.util.find_spec("onnxruntime").origin).parent / "capi/onnxruntime.dll").read_bytes()
    series = installed("onnxruntime").rpartition(".")[0]
    for encoding in ("ascii", "utf-16-le"):  # as if built from a commit after the last release
        runtime = runtime.replace(f"{series}.".encode(encoding), "1.99.".encode(encoding))
    (folder / "onnxruntime.dll").write_bytes(runtime)
    (folder / "onnxruntime_providers_openvino.dll").touch()
    (folder / "gtp.cfg").write_bytes(CONFIG.encode())
    (folder / "model.bin.gz").write_bytes(net_of_b40s_widths())
    return folder


@pytest.fixture
def first_run(tmp_path, monkeypatch):
    """Call it with a wheel for the variables of a troubled laptop: an empty cache, and only uv's mirror in reach."""
    mirror = tmp_path / "mirror"

    def variables(wheel):
        folder = mirror / wheel.partition("==")[0]
        subprocess.run([sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", folder, wheel], input=b"")
        for name, release in (("onnxruntime", installed("onnxruntime")), ("openvino", "2026.2.1")):
            if not (mirror / name).exists():  # for pip to list
                (mirror / name).mkdir()
                (mirror / name / f"{name}-{release}-py3-none-any.whl").touch()
        for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
            monkeypatch.delenv(name)
        address = f"http://127.0.0.1:{server.server_port}"
        network = {"UV_DEFAULT_INDEX": address, "HTTPS_PROXY": address, "PIP_CONFIG_FILE": os.devnull}
        return network | {"NPUDOCTOR_CACHE": str(tmp_path / "cache"), "LAPTOP_TROUBLES": str(tmp_path / "troubles")}

    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=mirror)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield variables
        server.shutdown()


@pytest.mark.parametrize(("more", "runtime"), [([], "openvino"), (["--config", "gtp.cfg"], "onnxruntime")])
def test_a_player_gets_a_verified_config_line(more, runtime, players_folder, first_run, tmp_path):
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    command = re.search(r"^uvx .* npudoctor (check .*katago\.exe.*)$", readme, re.M)[1].split()
    broken_in, fixed_in = (install(f"openvino=={release}", Progress()) for release in ("2026.2.1", "2026.3.0"))
    wheel = "onnxruntime-ep-openvino==1.6.1" if more else "openvino==2026.2.1"
    env = {"PYTHONPATH": f"{CHILDREN / 'laptop'}{os.pathsep}{ROOT}", **first_run(wheel)}
    # With a cap of one, a single reset would lead to the question whether to go on, and so to a stop.
    limits = "--max-resets", 1, "--no-dumps", "--out", runtime
    done = cli(*command, *more, *limits, cwd=players_folder, env=env)
    print(done.text)
    report = read_report(players_folder / runtime / "report.json")

    assert (done.returncode, report.failure.kind) == (1, "stack-overflow"), done.text
    assert [report.settings[key] for key in ("runtime", "openvino", "platform")] == [runtime, "2026.2.1", None]
    troubles = set((tmp_path / "troubles").read_text().splitlines())
    assert troubles >= {"slept", f"held {wheel.replace('==', '-')}", "held bundle.zip"}
    assert ("ONNX Runtime 1.99.0 is not a published release" in " ".join(report.warnings)) == bool(more)
    first = report.workarounds[0]
    assert (first.config, first.verified, first.verified_stage) == (["requireMaxBoardSize = false"], True, "infer")
    assert "requireMaxBoardSize = false" in done.text and "reduced offline" in " ".join(report.notes)
    assert "may have reset" not in done.text and "could not be hidden" not in done.text
    on_npu = [trial for trial in report.trials if trial.kind == "stack-overflow" and not trial.settings["platform"]]
    assert len(on_npu) > 3 and not report.interrupted
    assert (players_folder / "gtp.cfg").read_bytes() == CONFIG.encode()

    for phrase in ("batch is static", "dynamic batch fails in another way", "endless recursion"):
        assert phrase in done.text
    assert {found.route for found in report.workarounds if found.verified} == {"config", "model", "property", "release"}
    assert report.reproducer.nodes <= 4 and report.reproducer.synthetic_weights and report.reproducer.passing
    assert len({limit.dimension for limit in report.reproducer.thresholds}) == 3
    onnx.checker.check_model(players_folder / runtime / report.reproducer.path, full_check=True)
    if runtime == "openvino":  # under Wine, the provider that carries 2026.3.0 crashes
        zipfile.ZipFile(players_folder / runtime / "bundle.zip").extractall(tmp_path)
        for release, code, said in ((broken_in, 1, b"stack overflow"), (fixed_in, 0, b"PASSES")):
            shown = run_repro(tmp_path, release)
            assert shown.returncode == code and said in shown.stdout.splitlines()[-1]


def run_repro(bundle, release):
    paths = os.pathsep.join(map(str, [CHILDREN / "laptop", release]))
    env = {**os.environ, "PYTHONPATH": paths}
    return subprocess.run([sys.executable, bundle / "repro.py"], env=env, input=b"", capture_output=True)
