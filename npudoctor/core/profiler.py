"""The role of a toolchain that can tell where a model's time goes, and what follows from trials that asked."""

from collections.abc import Sequence

import msgspec

from npudoctor.core.target import Role, Target
from npudoctor.core.trial import Trial
from npudoctor.profiles.gains import Gain, Refusal, estimated_gain, timed_gain, work_of
from npudoctor.profiles.profile import Work
from npudoctor.profiles.recording import Recording

PROFILE = "profile"  # the key of a trial's `info` under which its probe sends one


class Profiler(Role):
    """Its probe takes the request `profile`. For a Python probe NAME, that is the Session of `profile_NAME.py`."""

    def profiled_on(self, target: Target) -> Sequence[Target]:
        """Returns where to ask for a profile, in turn. Another target than this one must run the same kernels."""
        return ()

    def recording(self, target: Target, trial: Trial) -> Recording | None:
        """Reads what the probe sent. Returns None if that tells nothing, or is of an unknown format."""
        return None

    def why_no_profile(self, target: Target, trial: Trial | None) -> str:
        """Returns a sentence. `trial` is the one that asked for a profile and passed, if there is one."""
        return f"npudoctor has no way to profile on {target.label}."

    def profile_notes(self, target: Target, profiled_on: Target, trial: Trial) -> Sequence[str]:
        """Returns what a reader must know of how far its figures go."""
        return ()


def is_estimated(target: Target) -> bool:
    """Says whether all that is known of its speed comes from its compiler."""
    return target.reach != "run"


def without_profile(trial: Trial) -> Trial:
    """What a probe sent can be megabytes."""
    return msgspec.structs.replace(trial, info={key: value for key, value in trial.info.items() if key != PROFILE})


def work_in(target: Target, trial: Trial) -> Work | None:
    recording = Profiler.of(target).recording(target, trial) if is_estimated(target) else None
    return work_of(recording, trial.placement.declined_nodes if trial.placement else 0) if recording else None


def gain_between(target: Target, before: Sequence[Trial], after: Sequence[Trial]) -> Gain:
    """Takes trials of two forms of one graph. On a device, the rounds of each form's trials count together."""
    if not all(trial.passed for trial in after):
        return Gain(Refusal.FAILS)
    if is_estimated(target):
        old, new = work_in(target, before[0]), work_in(target, after[0])
        return estimated_gain(old, new) if old and new else Gain(Refusal.UNKNOWN)
    rounds = [[seconds for trial in form for seconds in trial.info.get("latencies", ())] for form in (before, after)]
    return timed_gain(*rounds) if all(rounds) else Gain(Refusal.UNKNOWN)
