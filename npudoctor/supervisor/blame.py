"""Names the library in which a thread faulted, from its program counter and its raw stack."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

STACK_BYTES = 64 * 1024
# A fault in these is nearly always their caller's: malloc at the end of the stack, or abort().
_PLUMBING = re.compile(
    r"(ntdll|kernel32|kernelbase|ucrtbase|msvcrt|vcruntime\w*|msvcp\w*)\.dll|lib(c|stdc\+\+|gcc_s|pthread)[.-]|ld-",
    re.I,
)


class Region(NamedTuple):
    """Executable memory, and the file that it came from."""

    start: int
    end: int
    library: str


def blame(counter: int, stack: bytes, regions: Sequence[Region], overflow: bool) -> str | None:
    """An overflow is blamed on the library that fills the stack, not on the last straw."""
    addresses = [counter, *memoryview(stack[: len(stack) // 8 * 8]).cast("Q")]
    callers = [
        region.library
        for address in addresses
        if address > 0xFFFF
        for region in regions
        if region.start <= address < region.end
    ]
    suspects = [library for library in callers if not _PLUMBING.match(library)] or callers
    if not suspects:
        return None
    return Counter(suspects).most_common(1)[0][0] if overflow else suspects[0]
