"""How far a run may go, and how strictly it judges."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    """Limits on a run. Where a field is None, its value follows from the model and the machine."""

    timeout: float | None = None  # seconds for one trial
    budget: float = 1800  # seconds for the whole run
    idle: float | None = None  # seconds for which a child may do nothing
    memory_mb: float | None = None
    max_resets: int = 3
    dumps: bool = True
    tolerance: float | None = None  # the largest relative error that counts as right
    strict: bool = False  # a warning, or an output that was not compared, is a failure
    accept_licence: bool = False  # that of a vendor's download, without being asked
    remember: bool = True  # offline trials, from run to run
