import shutil
import subprocess
import sys
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest
from scripted_machine import ScriptedMachine
from support import CHILDREN

from npudoctor.supervisor.scratch import Scratch


@pytest.fixture(autouse=True)
def no_trial_of_another_test(monkeypatch):
    """Trials are remembered only for the same environment."""
    monkeypatch.setenv("NPUDOCTOR_TEST_RUN", uuid.uuid4().hex)


@pytest.fixture
def scratch():
    with Scratch() as made:
        yield made


@pytest.fixture(scope="session")
def native(tmp_path_factory):
    """faults.c, as a library and as a program."""
    if sys.platform == "win32":
        built = CHILDREN / "built"
        if not (built / "faults.dll").exists():
            pytest.skip("needs the output of tests/children/build.sh")
        return SimpleNamespace(library=built / "faults.dll", program=built / "faults.exe")
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    folder: Path = tmp_path_factory.mktemp("native")
    for name, flags in (("libfaults.so", ["-shared", "-fPIC"]), ("faults", ["-DPROGRAM"])):
        subprocess.run(["cc", "-O0", "-pthread", *flags, "-o", folder / name, CHILDREN / "faults.c"], check=True)
    return SimpleNamespace(library=folder / "libfaults.so", program=folder / "faults")


@pytest.fixture
def scripted(tmp_path, monkeypatch):
    """Call it with faults and the device's keys, as children/scripted_openvino.py lists them, for its settings."""
    machine = ScriptedMachine(tmp_path)

    def script(*faults, **device):
        machine.forget_turns()
        for name, value in machine.variables(*faults, **device).items():
            monkeypatch.setenv(name, value)
        return machine.settings

    script.state, script.compiles, script.packages = machine.state, machine.compiles, machine.packages
    return script
