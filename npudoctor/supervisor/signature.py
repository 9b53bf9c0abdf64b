"""Finds the lines that explain a failure, and reduces them to what stays the same when it recurs."""

import re

MAX_LINE = 600
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_NOTABLE = re.compile(r"error\b|fatal|assert|terminate called|what\(\)|exception|ZE_RESULT_|\[E:", re.I)
# Lines that say that something failed, but not what.
_WRAPPING = re.compile(
    r"Exception from |Traceback \(|Fatal Python error|Windows fatal exception|LLVM ERROR: Failed to infer"
    r"|Failed Pass |Compiler returned msg:$|^Compilation failed$|^Summary:|^-- Conversion is failed|^wine: "
    r"|^-- \S+ with a message:$|^FrontEnd API failed|^Model wasn't fully converted|^Errors during ONNX translation"
    r"|Check '.*' failed at \S+$|^While validating .*:$"
    r'|^File "|terminate called'
    r"|^(\w*Error: )?(Failed|Unable|Could not|Cannot) [A-Za-z ]+\.?$"  # it names no node, type or number
)
# Lines that only add advice or detail to the one before.
_AFTERWORD = re.compile(
    r"^(\[\w+\] )?(Please|Try|Consider|To facilitate) |^(Before|After): |^Version mismatch\. node_version|^\W+$"
)
# Some readers go on after a node that they cannot convert, and then report every node that failed, by name.
_UNCONVERTED = re.compile(r"((?:No conversion rule found for|not support the following ONNX) operations: )(.*)")
KNOCK_ON = re.compile(r"rank (has to|must) be (known|static)|Unsupported input type dynamic")
_ARGUMENTS = r"\((?:[^()]|\([^()]*\))*\)"
# ONNX Runtime puts a file, a line and a C++ function before a message. GCC spells that function out in full.
PLACE_IN_SOURCE = re.compile(
    r"(?<!\S)\S{1,300}\.(?:cc|h|mm):\d+ "
    rf"(?:(?:\S+ ){{0,8}}?\S*::~?\w+(?:<[^()]*>)?{_ARGUMENTS}(?:::\S+{_ARGUMENTS}>?)*(?: const)?(?: \[with .*?\])?"
    r"|\S+::\S+(?: \(\))?"
    r"|(?-i:[A-Z]\w*[a-z][A-Z][a-z]\w*|operator\(\)|Compute|Initialize|Parse|Run)(?! (?-i:[a-z]+ )))(?: |$)"
)
_PREFIX = re.compile(r"^(-- |\[(ERROR|WARNING)\] [\d:.]+ |\[[\w:-]+\]\s+|\w*Error: |Got Diagnostic at |error: )+")
_STATUS_PREFIX = re.compile(r"^\w+: \[\w+Error\] : \d+ : \w+ : (Load model from .*? failed:)?")
_LOCATION = re.compile(r"loc\(.*?\)\s*:\s*(error: )?")
_VARIABLE = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<=Input descriptor for )\S+", "_"),
        (r"(?<=type )'(\w+)'|(?<=precision : )'(\w+)'", r"\1\2"),
        (r"'[^']*'|\"[^\"]*\"", "_"),
        (r"(<Node\(\w+\)):[^>]*>", r"\1>"),
        (r"\b(node|operation|layer|name) \S+(?= with type| of type| \(type)", r"\1 _"),
        (r"\b[A-Za-z]:\\[^:]*\\\S*|\S*[/\\]\S*", "_"),
        (r"\b0x[0-9a-fA-F]+|\b[0-9a-fA-F]{8,}\b", "N"),
        (r"tensor<.*>|\[[-\d?., ]*\]", "_"),
        (r"-?\d+(\.\d+)?", "N"),
        (r"\s+", " "),
    )
]


def clean_lines(text: str) -> list[str]:
    return [clean for line in text.splitlines() if (clean := _COLOUR.sub("", line[: 4 * MAX_LINE]).strip())]


def notable_lines(log: str, most: int = 12) -> list[str]:
    lines = [line[:MAX_LINE] for line in clean_lines(log) if _NOTABLE.search(line) and not line.startswith('File "')]
    return list(dict.fromkeys(line for line in lines if "Exception from " not in line))[-most:]


def reason_for(error: str, log: str) -> str:
    """The exception's innermost message or, where that says nothing, the last diagnostic in the log."""
    for lines in (clean_lines(error), notable_lines(log)):
        if telling := [line for line in lines if not _WRAPPING.search(line) and not _AFTERWORD.search(line)]:
            words = _PREFIX.sub("", _STATUS_PREFIX.sub("", _root_of(telling)))
            return (PLACE_IN_SOURCE.sub("", _LOCATION.sub("", words)) or words)[:MAX_LINE]
    return "".join(clean_lines(error)[-1:])[:MAX_LINE]


def _root_of(lines: list[str]) -> str:
    """The choice is by a fixed order, so it stays the same when a cut of the model loses the other errors."""
    unconverted = [line for line in lines if _UNCONVERTED.search(line)]
    first_hand = [line for line in lines if not KNOCK_ON.search(line)]
    return (unconverted or first_hand or lines[:1])[-1]


def signature(kind: str, stage: str, reason: str) -> str:
    # Each operator that cannot be converted is a fault of its own, and the list grows shorter as the model is cut.
    reason = _UNCONVERTED.sub(lambda listed: listed[1] + min(listed[2].split(", ")), reason)
    for pattern, replacement in _VARIABLE:
        reason = pattern.sub(replacement, reason)
    return " | ".join(filter(None, (kind, stage, reason.strip())))
