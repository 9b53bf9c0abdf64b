"""Finds the status codes in a log, by name or by number, and says what they mean."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from npudoctor.explain.catalogs import Catalog, Code, CodeTable, compiled
from npudoctor.explain.log import Log

_BITS = 0xFFFFFFFF  # one code is printed signed by some programs, and unsigned by others


@dataclass(frozen=True)
class SeenCode:
    catalog: Catalog
    table: CodeTable
    code: Code
    index: int  # of its line


def codes_in(log: Log) -> list[SeenCode]:
    """Gives each known code once, in the order of the log."""
    seen: dict[str, SeenCode] = {}
    for catalog in log.applicable:
        for table in catalog.code_tables:
            for code, found in _mentions(table, log.text):
                if code.name not in seen:
                    seen[code.name] = SeenCode(catalog, table, code, log.line_of(found))
    return sorted(seen.values(), key=lambda code: code.index)


def _mentions(table: CodeTable, text: str) -> Iterator[tuple[Code, re.Match[str]]]:
    named = {code.name: code for code in table.codes}
    for found in re.finditer(rf"\b({'|'.join(named)})\b", text):
        yield named[found[1]], found
    numbered = {code.number & _BITS: code for code in table.codes}
    for pattern in table.patterns:
        for found in compiled(pattern).finditer(text):
            number = int(found["hex"], 16) if "hex" in found.groupdict() else int(found["decimal"])
            if number & _BITS in numbered:
                yield numbered[number & _BITS], found
