"""A whole strategy. It says "please" more and more often, until the cut passes."""

from npudoctor.core.remedies import SetOption
from npudoctor.core.strategy import ask, prove


def ask_nicely(now):
    for times in range(1, 6):
        remedies = (SetOption("please", str(times)),)
        if (yield from ask(remedies)).result == "passes":
            yield from prove([remedies])
            return
