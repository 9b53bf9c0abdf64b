import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import CHILDREN

from npudoctor.settings import Settings
from npudoctor.supervisor.scratch import Scratch
from npudoctor.trials import releases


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
    """Installs children/scripted_openvino.py as the releases 1.1.0 to 1.6.0. Call it with a script."""
    state = tmp_path / "state"
    state.mkdir()
    monkeypatch.setenv("NPUDOCTOR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("SCRIPT_STATE", str(state))
    names = [f"1.{minor}.0" for minor in range(1, 7)]
    for name in names:
        folder = releases.cache_folder(f"openvino=={name}")
        folder.mkdir(parents=True)
        shutil.copy(CHILDREN / "scripted_openvino.py", folder / "openvino.py")
    monkeypatch.setattr(releases, "published_releases", lambda settings: names)

    def script(**rules):
        monkeypatch.setenv("SCRIPT", json.dumps({"node": "planted", **rules}))
        return Settings(openvino="1.3.0")

    script.state = state
    script.compiles = lambda: [json.loads(line) for line in (state / "compiles").read_text().splitlines()]
    return script
