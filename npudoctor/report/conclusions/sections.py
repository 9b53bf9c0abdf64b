"""The sections of a report that hold sentences."""

from collections.abc import Iterator
from typing import Literal

Section = Literal["causes", "warnings", "notes", "not_tested", "next_steps", "advice"]
Statements = Iterator[tuple[Section, str]]
