"""Turns the traces of a child's end into an outcome."""

import re
import signal
import sys
from dataclasses import dataclass
from itertools import takewhile

from npudoctor.supervisor.lost_device import LOST_DEVICE
from npudoctor.supervisor.outcome import Outcome, Verdict
from npudoctor.supervisor.signature import MAX_LINE, clean_lines, notable_lines, reason_for, signature
from npudoctor.supervisor.watchdog import Alarm

NTSTATUS = {
    0x80000003: ("STATUS_BREAKPOINT", "abort"),
    0x40000015: ("STATUS_FATAL_APP_EXIT", "abort"),
    0xC0000005: ("STATUS_ACCESS_VIOLATION", "access-violation"),
    0xC0000017: ("STATUS_NO_MEMORY", "out-of-memory"),
    0xC000001D: ("STATUS_ILLEGAL_INSTRUCTION", "illegal-instruction"),
    0xC0000094: ("STATUS_INTEGER_DIVIDE_BY_ZERO", "arithmetic-fault"),
    0xC00000FD: ("STATUS_STACK_OVERFLOW", "stack-overflow"),
    0xC0000135: ("STATUS_DLL_NOT_FOUND", "missing-library"),
    0xC0000139: ("STATUS_ENTRYPOINT_NOT_FOUND", "missing-library"),
    0xC000013A: ("STATUS_CONTROL_C_EXIT", "killed"),
    0xC0000374: ("STATUS_HEAP_CORRUPTION", "heap-corruption"),
    0xC0000409: ("STATUS_STACK_BUFFER_OVERRUN, which abort() raises", "abort"),
    0xE06D7363: ("an uncaught C++ exception", "abort"),
}
_LARGEST_LINUX_CODE = 255  # on Linux, a larger one is that of a Windows program under Wine
_SIGNAL_KINDS = {
    "SIGSEGV": "access-violation",
    "SIGBUS": "access-violation",
    "SIGABRT": "abort",
    "SIGTRAP": "abort",
    "SIGILL": "illegal-instruction",
    "SIGFPE": "arithmetic-fault",
}
_FATAL_KINDS = {
    "stack overflow": "stack-overflow",
    "access violation": "access-violation",
    "Segmentation fault": "access-violation",
    "Aborted": "abort",
}
_FATAL_LINE = re.compile(rf"(?:Windows fatal exception|Fatal Python error): ({'|'.join(_FATAL_KINDS)})")
_TRACEBACK_LINE = re.compile(
    r'(Current t|T)hread 0x|Stack \(most recent|File "|Extension modules: |<no Python frame>|Garbage-collecting|\.\.\.$'
    r"|wine: |.*(Segmentation fault|Aborted)"  # as Wine or a shell says it
)
# The exit codes that a fault can leave in place of its own status: abort()'s on Windows, and a shell's for a signal.
_CODES_OF_FAULTS = {"abort": (3, 134), "access-violation": (135, 139)}
_NO_MEMORY = re.compile(r"bad_alloc|bad allocation|MemoryError|OUT_OF_(HOST|DEVICE)_MEMORY|LLVM ERROR: out of memory")


@dataclass
class Ending:
    stage: str = "start"
    log: str = ""
    exit_code: int | None = None
    alarm: Alarm | None = None
    done: bool = False
    error: str = ""
    unavailable: str = ""
    has_faulthandler: bool = False
    is_probe: bool = True  # if not, we know nothing of its ways
    exit_is_answer: bool = False
    stderr: str = ""  # its end, where that was kept apart from the log


def fatal_kind(log: str) -> str | None:
    """What faulthandler announced. It can fault again while it reports an overflow, so that wins."""
    kinds = [_FATAL_KINDS[text] for text in _FATAL_LINE.findall(log)]
    return "stack-overflow" if "stack-overflow" in kinds else next(reversed(kinds), None)


def decode_exit(code: int, windows: bool = sys.platform == "win32") -> tuple[str, str | None]:
    """The exit code in words, and the kind of crash if it is one."""
    if (
        (windows or code > _LARGEST_LINUX_CODE)
        and (unsigned := code & 0xFFFFFFFF) >= 0x40000000
        and code not in (-1, 0xFFFFFFFF)
    ):
        name, kind = NTSTATUS.get(unsigned, ("unknown NTSTATUS", "exception"))
        return f"0x{unsigned:08X} ({name})", kind
    if not windows and code < 0:
        name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
        return name, _SIGNAL_KINDS.get(name, "killed")
    return f"exit code {code}", None


def classify(end: Ending) -> Outcome:
    # Under Wine, the other threads of a process outlive an overflow and may even finish.
    if end.done and not (end.is_probe and fatal_kind(end.log) == "stack-overflow"):
        return Outcome(verdict="pass", stage=end.stage, exit_code=end.exit_code)
    if end.unavailable:
        return Outcome(verdict="unavailable", kind="unavailable", stage=end.stage, reason=end.unavailable)
    verdict, kind, status = _kind(end)
    if end.alarm and verdict == end.alarm.verdict and kind == end.alarm.kind:
        # Slow and spinning are one failure: which of them shows depends on the limit.
        reason, stable = end.alarm.reason, signature(verdict, end.stage, "")
    else:
        # Whatever was logged before an overflow is not about it.
        reason = "" if kind == "stack-overflow" else reason_for(end.error, end.log)
        stable = signature(kind, end.stage, reason) + (f" | {status}" if kind in ("silent-exit", "exception") else "")
    lines = [*notable_lines(end.log), reason_for(end.error, "")]
    if kind == "error" and not end.is_probe:
        lines.append(_last_words(end))
        if not reason:  # they may be about anything, so they are no part of what makes two failures the same
            reason, stable = _last_words(end), f"{stable} | {status}"
    return Outcome(
        verdict=verdict,
        kind=kind,
        stage=end.stage,
        status=status,
        reason=reason,
        lines=list(dict.fromkeys(filter(None, lines))),
        signature=stable,
        exit_code=end.exit_code,
        hit_our_cap=bool(end.alarm) and verdict in ("timeout", "out-of-memory"),
    )


def _last_words(end: Ending) -> str:
    """stderr comes first, as a buffered stdout is often written last."""
    lines = clean_lines(end.stderr) or clean_lines(end.log)
    return lines[-1][:MAX_LINE] if lines else ""


def _announced(end: Ending, crash: str | None) -> str | None:
    """The fault that the log tells of. Any program but a probe may have handled it, or only quoted it."""
    if end.error:
        return None
    if end.is_probe:
        return fatal_kind(end.log)
    closing = takewhile(
        lambda line: _FATAL_LINE.match(line) or _TRACEBACK_LINE.match(line), reversed(clean_lines(end.log))
    )
    hint = fatal_kind("\n".join(reversed(list(closing))))
    if hint is None or end.exit_code is None:
        return hint
    if hint == "stack-overflow":  # its report can itself fault, or under Wine leave any exit code
        return hint if crash in (None, "stack-overflow", "access-violation") else None
    return hint if end.exit_code in _CODES_OF_FAULTS[hint] else None


def _kind(end: Ending) -> tuple[Verdict, str, str]:
    status, crash = decode_exit(end.exit_code) if end.exit_code is not None and not end.error else ("", None)
    announced = _announced(end, crash)
    said = end.error or "\n".join(notable_lines(end.log))
    if end.alarm and not (announced and end.alarm.verdict == "hang"):
        lost = end.alarm.verdict == "hang" and LOST_DEVICE.search(said)
        return end.alarm.verdict, "device-lost" if lost else end.alarm.kind, ""
    if announced == "stack-overflow" or (status == "SIGSEGV" and end.has_faulthandler and not announced):
        if announced and end.is_probe:
            status = decode_exit(0xC00000FD, windows=True)[0]
        return "crash", "stack-overflow", status
    if LOST_DEVICE.search(said):
        return "crash" if crash or announced else "error", "device-lost", status
    if _NO_MEMORY.search(said) or crash == "out-of-memory":
        return "out-of-memory", "out-of-memory", status
    if kind := crash or announced:
        return "crash", kind, status
    if end.error or (reason_for("", end.log) and not end.has_faulthandler) or (_last_words(end) and not end.is_probe):
        return "error", "error", status
    return ("error", "error", status) if end.exit_is_answer else ("crash", "silent-exit", status)
