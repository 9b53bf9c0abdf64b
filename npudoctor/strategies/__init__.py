"""The ways to remove a fault, in the order in which they are asked. A new one is a file here, and a line below."""

from npudoctor.core.strategy import Strategy, Turn
from npudoctor.strategies import options, placement, precision, releases, rewrites, shapes, sharpening, split

_SPLITTING = "Splitting the model between the target and the CPU"

STRATEGIES = [
    Strategy(precision.mend, Turn.OBVIOUS),
    Strategy(shapes.where_needed, Turn.OBVIOUS),
    Strategy(shapes.without_a_smaller_size, Turn.OBVIOUS),
    Strategy(placement.onto_target, Turn.OBVIOUS, "Rewriting the operators that the provider declines"),
    Strategy(split.where_data_decides, Turn.OBVIOUS, _SPLITTING),
    Strategy(split.where_too_slow, Turn.OBVIOUS),
    Strategy(sharpening.optimizer_at_fault, Turn.AIMED, informs=True),
    Strategy(rewrites.respell, Turn.AIMED),
    Strategy(shapes.after_a_refused_node, Turn.AIMED),
    Strategy(options.likeliest, Turn.AIMED),
    Strategy(options.the_rest, Turn.AIMED),
    Strategy(options.risky, Turn.LAST_RESORT),
    Strategy(options.pairs, Turn.LAST_RESORT, "Trying pairs of settings"),
    Strategy(shapes.without_the_largest_size, Turn.LAST_RESORT),
    Strategy(split.at_culprit, Turn.LAST_RESORT, _SPLITTING),
    Strategy(releases.installed, Turn.AFTERWARDS),
    Strategy(releases.bisected, Turn.AFTERWARDS, "Trying other releases"),
    Strategy(options.other_devices, Turn.AFTERWARDS),
]
