"""What several test files share."""

import sys
import time
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[1]
CHILDREN = ROOT / "tests" / "children"
SHARED = ROOT.parent / "shared"
WINDOWS = sys.platform == "win32"

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs ../shared")
needs_compiler = pytest.mark.skipif(not WINDOWS, reason="the NPU compiler is in the Windows wheels")
linux_only = pytest.mark.skipif(WINDOWS, reason="Linux only")


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
