"""faulty.py FAULT LIBRARY [ARGUMENT]: a child that really fails in the named way."""

import ctypes
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "probes"))
from channel import Unavailable, attempt, send

fault, library, *arguments = sys.argv[1:]
native = ctypes.CDLL(library)


def forever(step):
    while True:
        step()


def fail(error):
    raise error


def leak(hoard=[]):  # noqa: B006
    if len(hoard) < 128:  # a gigabyte, should nothing stop it
        hoard.append(b"x" * 2**23)
    time.sleep(0.01)


def swell(hoard=[]):  # noqa: B006
    hoard.append(b"x" * 2**21)
    time.sleep(0.1)


def fork(then):
    code = "import time; time.sleep(600)"
    grandchild = subprocess.Popen([sys.executable, "-S", "-c", code], start_new_session=True)
    send(info={"grandchild": grandchild.pid})
    print("grandchild", grandchild.pid, flush=True)
    then()


def delegate():
    code = "import time\nend = time.time() + 3\nwhile time.time() < end: pass"
    subprocess.run([sys.executable, "-S", "-c", code], check=True)


FAULTS = {
    "pass": lambda: None,
    "error": lambda: fail(RuntimeError(f"Unsupported node 'n{os.getpid()}' at {id(native):#x}")),
    "unavailable": lambda: fail(Unavailable("no such device")),
    "device-lost": lambda: fail(RuntimeError("L0 zeFenceHostSynchronize result: ZE_RESULT_ERROR_DEVICE_LOST")),
    "no-memory": lambda: bytearray(2**50),
    "segfault": native.segfault_on_thread,
    "segfault-later": lambda: native.segfault_on_thread() if Path(*arguments).exists() else Path(*arguments).touch(),
    "abort": os.abort,
    "overflow": lambda: native.recurse_on_thread(int(arguments[0]) if arguments else -1),
    "exit": lambda: os._exit(7),
    "exit-zero": lambda: os._exit(0),
    "deadlock": threading.Event().wait,
    "spin": lambda: forever(lambda: None),
    "slow": lambda: forever(swell),
    "leak": lambda: forever(leak),
    "flood": lambda: forever(lambda: os.write(1, b"flood " * 10000)),
    "fork-exit": lambda: fork(lambda: os._exit(7)),
    "fork-deadlock": lambda: fork(threading.Event().wait),
    "delegate": delegate,
}


def work():
    send(stage="compile")
    print("started", flush=True)
    FAULTS[fault]()


os._exit(0 if attempt(work) else 1)
