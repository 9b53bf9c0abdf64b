"""The sections of a report that hold sentences."""

from collections.abc import Iterator
from typing import Literal

# What stands under "places" is a cause that the table of faults tells already.
Section = Literal["causes", "places", "warnings", "notes", "not_tested", "next_steps", "advice"]
Statements = Iterator[tuple[Section, str]]
