"""Each real fault of children/faulty.py, and what the supervisor must call it."""

import sys

from support import CHILDREN, eventually

from npudoctor.supervisor.child import Child, Command
from npudoctor.supervisor.system import python_with_stack
from npudoctor.supervisor.watchdog import Limits

EXPECTED = {
    "pass": ("pass", ""),
    "error": ("error", "error"),
    "unavailable": ("unavailable", "unavailable"),
    "device-lost": ("error", "device-lost"),
    "no-memory": ("out-of-memory", "out-of-memory"),
    "segfault": ("crash", "access-violation"),
    "abort": ("crash", "abort"),
    "overflow": ("crash", "stack-overflow"),
    "exit": ("crash", "silent-exit"),
    "exit-zero": ("crash", "silent-exit"),
    "deadlock": ("hang", "deadlock"),
    "spin": ("timeout", "busy-loop"),
    "slow": ("timeout", "slow"),
    "leak": ("out-of-memory", "out-of-memory"),
    "flood": ("timeout", "slow"),
    "fork-exit": ("crash", "silent-exit"),
    "fork-deadlock": ("hang", "deadlock"),
    "delegate": ("pass", ""),
}


def command_for(fault, library, *arguments, stack_mb=None):
    python, env = python_with_stack() if stack_mb else (sys.executable, {})
    return Command([python, str(CHILDREN / "faulty.py"), fault, str(library), *arguments], env, stack_mb)


def limits_for(fault):
    seconds = 6 if EXPECTED[fault][0] == "timeout" else 120
    return Limits(seconds, memory_mb=400, idle=1.5, idle_by_stage={"start": 60})


def provoke(fault, library, scratch, *arguments, stack_mb=None):
    with Child(command_for(fault, library, *arguments, stack_mb=stack_mb), scratch) as child:
        assert eventually(lambda: child.log.total, 120)  # a slow start is not the fault under test
        return child.watch(limits_for(fault)), child
