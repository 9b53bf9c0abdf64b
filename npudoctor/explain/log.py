"""A log, and which program, toolchain and releases it shows."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import get_args

from npudoctor.explain.catalogs import Catalog, Role, compiled

# A list of what is installed, or a hint for those who use a provider, does not tell what was used.
_OFFER = re.compile(
    r"available (execution )?(providers|devices|EPs)\W.*|\[('\w+Provider',? ?){3,}\]|for the \w+ provider,? set .*",
    re.IGNORECASE,
)
# Nor does the path of a model or its config: a model in a folder named `directml` can be given to any provider.
_MODEL_PATH = re.compile(r"(?<![\w.~+/\\-])[\w.~+/\\-]{1,400}\.(onnx|ort|json)(?![\w/\\]|\.\w)", re.IGNORECASE)

_PYTHON_FRAME = re.compile(r'File ".*", line \d+, in ')
_NOT_CODE = re.compile(r"[\w.]+: |\[|\d|Exception from ")
_NOTEBOOK_ARROW = re.compile(r"-+> ?\d+ ")
_NUMBERED = re.compile(r"(-+> ?)?\d{1,5}( |$)")
_NOTEBOOK_CONTEXT = 8  # lines on each side of the arrow


def first_values(tables: Iterable[Mapping[str, list[str]]], text: str) -> dict[str, str]:
    """Gives, for each name in the tables, what the first of its patterns to match captures."""
    values: dict[str, str] = {}
    for table in tables:
        for name, patterns in table.items():
            for pattern in patterns:
                if name not in values and (found := compiled(pattern).search(text)):
                    values[name] = found[1]
    return values


def _last_run(lines: Sequence[str], catalogs: Sequence[Catalog]) -> Sequence[str]:
    """Leaves out the earlier runs in a log file: the last is the one that is asked about."""
    marks = [compiled(catalog.run_start) for catalog in catalogs if catalog.run_start]
    starts = [index for index, line in enumerate(lines) if any(mark.search(line) for mark in marks)]
    return lines[starts[-1] :] if len(starts) > 1 else lines


class Log:
    def __init__(self, lines: Sequence[str], catalogs: Sequence[Catalog]) -> None:
        harmless = [compiled(pattern) for catalog in catalogs for pattern in catalog.harmless]
        self.lines = [line for line in _last_run(lines, catalogs) if not any(p.search(line) for p in harmless)]
        self.text = "\n".join(self.lines)
        self._by_role = sorted(catalogs, key=lambda catalog: get_args(Role).index(catalog.role))

    @cached_property
    def shown(self) -> list[Catalog]:
        """The catalogs whose signs are in the log, and the general ones, with the most specific first."""
        return [c for c in self._by_role if c.role == "general" or self._signs[c.name]]

    @cached_property
    def applicable(self) -> list[Catalog]:
        """Leaves out the toolchains that the log does not show or imply, unless it shows none."""
        if not any(catalog.role == "toolchain" for catalog in self.shown):
            return self._by_role
        implied = {name for catalog in self.shown for name in catalog.implies}
        return [c for c in self._by_role if c.role != "toolchain" or self._signs[c.name] or c.name in implied]

    @cached_property
    def last_recovery(self) -> int:
        """The last line at which the program went on after an error, or -1."""
        patterns = [compiled(pattern) for catalog in self.shown for pattern in catalog.recoveries]
        return max((self.line_of(found) for pattern in patterns for found in pattern.finditer(self.text)), default=-1)

    def has(self, pattern: str) -> bool:
        return bool(compiled(pattern).search(self.text))

    def is_source_code(self, index: int) -> bool:
        """Python prints a line of source under each frame of a traceback. A notebook prints several."""
        if _NUMBERED.match(self.lines[index]):
            near = self.lines[max(index - _NOTEBOOK_CONTEXT, 0) : index + _NOTEBOOK_CONTEXT + 1]
            return any(_NOTEBOOK_ARROW.match(line) for line in near)
        is_under_frame = index > 0 and bool(_PYTHON_FRAME.match(self.lines[index - 1]))
        return is_under_frame and not _NOT_CODE.match(self.lines[index])

    def line_of(self, found: re.Match[str]) -> int:
        """Gives the index of the line in which a match in the whole text starts."""
        return self.text.count("\n", 0, found.start())

    def toolchain_near(self, index: int) -> Catalog | None:
        """Gives the toolchain that is named closest to a line; of two as close, the one that is named most."""

        def remoteness(catalog: Catalog) -> tuple[int, int]:
            signs = self._signs[catalog.name]
            return min(abs(sign - index) for sign in signs), -len(signs)

        return min((catalog for catalog in self.shown if catalog.role == "toolchain"), key=remoteness, default=None)

    @cached_property
    def _signs(self) -> dict[str, list[int]]:
        """For each catalog, the line of each of its signs."""
        lines = [_OFFER.sub("", line) for line in self.lines]
        without_models = [_MODEL_PATH.sub("", line) for line in lines]
        signs: dict[str, list[int]] = {catalog.name: [] for catalog in self._by_role}
        for catalog in self._by_role:
            if catalog.signs:
                pattern = compiled(catalog.signs)
                evidence = without_models if catalog.role == "toolchain" else lines
                signs[catalog.name] = [index for index, line in enumerate(evidence) for _ in pattern.finditer(line)]
        return signs
