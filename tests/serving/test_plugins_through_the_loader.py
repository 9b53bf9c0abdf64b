"""The loader registers a plugin provider itself. These download the real ones, which accepts Qualcomm's licence."""

import json
import os
import platform
import subprocess
import sys

import numpy as np
import pytest
from serving_support import encoder, session_of, tokens, typed
from support import save

from npudoctor import Options, Progress, Settings, fix
from npudoctor.core.installer import Installer
from npudoctor.settings import target_of

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs the simulator"),
]


def assert_the_script_agrees(folder, name):
    target = target_of(Settings.for_target(name))
    packages = os.pathsep.join(map(str, Installer.of(target).fetch(target, Progress())))
    np.savez(folder / "in.npz", **(feed := {"ids": tokens(2, 11)}))
    command = [sys.executable, "-W", "error::RuntimeWarning", "fixed_chain.py", "in.npz", "out.npz"]
    variables = {"PYTHONPATH": packages, "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1"}
    subprocess.run(command, cwd=folder, env=os.environ | variables, check=True)
    for output, wanted in session_of(typed(encoder(has_mask=False)))(feed).items():
        np.testing.assert_allclose(np.load(folder / "out.npz")[output], wanted, atol=0.03)


def test_masks_run_on_qualcomms_simulator_and_on_webgpu_and_a_compiled_part_is_kept(tmp_path):
    settings = Settings.for_target("snapdragon-x-elite", dims={"length": "1..16"})
    model, options = save(encoder(has_mask=False), tmp_path / "m.onnx"), Options(accept_licence=True, dumps=False)
    report = fix(model, tmp_path / "fixed.onnx", settings, out=tmp_path / "report", options=options)
    assert (report.exit_code, report.checked, report.workarounds[0].served[0].how) == (0, "compare", "masks")
    for _ in "compiles", "takes what was compiled":
        assert_the_script_agrees(tmp_path, "snapdragon-x-elite")
        assert len(list((tmp_path / "fixed_chain.cache").iterdir())) == 1

    if os.environ.get("VK_DRIVER_FILES"):
        target, plan = target_of(Settings.for_target("webgpu")), tmp_path / "fixed_chain.json"
        plan.write_text(json.dumps(json.loads(plan.read_bytes()) | {"target": target.toolchain.where(target)}))
        assert_the_script_agrees(tmp_path, "webgpu")
