import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import CHILDREN

from npudoctor.supervisor.scratch import Scratch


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
        subprocess.run(
            ["cc", "-O0", "-pthread", *flags, "-o", folder / name, CHILDREN / "faults.c"], check=True
        )
    return SimpleNamespace(library=folder / "libfaults.so", program=folder / "faults")
