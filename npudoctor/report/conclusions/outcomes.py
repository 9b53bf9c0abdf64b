"""How a trial ended, in a sentence."""

from npudoctor.core.trial import DECLINED
from npudoctor.supervisor.outcome import Outcome

_WHAT = {
    "stack-overflow": "overflowed its stack",
    "access-violation": "crashed with an access violation",
    "abort": "aborted the process",
    "silent-exit": "ended without a word",
    "killed": "was ended from outside, perhaps by the system for lack of memory",
    "device-lost": "lost the device",
    "out-of-memory": "ran out of memory",
    "deadlock": "hung",
    "busy-loop": "reached the time limit, perhaps in an endless loop",
    "slow": "reached the time limit",
    "waiting": "reached the time limit",
    "error": "failed with an error",
    "non-finite": "gave a wrong result",
    "wrong-values": "gave a wrong result",
    "machine-stopped": "never reported back",
}
_WHO = {
    "import": "Importing the runtime",
    "devices": "Looking for devices",
    "read": "The runtime's model reader",
    "compile": "The compiler",
    "emulate": "FP16, emulated on the CPU,",
    "load": "Loading onto the device",
    "infer": "Inference",
    "benchmark": "Repeated inference",
}


def in_words(outcome: Outcome) -> str:
    if outcome.verdict == "unavailable":
        return outcome.reason
    if outcome.kind == DECLINED:
        return f"The provider leaves to the CPU {outcome.reason}. {outcome.lines[0]}."
    what = _WHAT.get(outcome.kind, f"crashed ({outcome.kind.replace('-', ' ')})")
    reason = f"it {outcome.reason}" if outcome.verdict in ("hang", "timeout") else outcome.reason
    return f"{_WHO.get(outcome.stage, 'The program')} {what}{': ' if reason else ''}{reason.rstrip('.')}."
