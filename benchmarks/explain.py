"""explain.py [FOLDER...]: scores `explain` on labelled logs. docs/explain.md has the labels' meaning and the method."""

import math
import re
import sys
import tomllib
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from npudoctor.explain.explanation import Explanation
from npudoctor.jobs.explain import explain_text

LOGS = Path(__file__).parents[1] / "tests" / "logs"
FACTS = ("root", "stage", "operator", "node", "cause")
# TensorRT runs on CUDA, and a browser's WebGPU is both. Any toolchain is foreign to a plain "onnxruntime".
VENDORS = {"tensorrt": "cuda", "browser": "webgpu"}
LONGEST_QUOTE = 3  # lines: a quote of the whole log would always hold the root

# "unlabelled" is a fact that `explain` states, and the log's label does not: it may be a false claim.
Result = Literal["right", "wrong", "silent", "unlabelled"]


@dataclass(frozen=True)
class Sample:
    name: str
    source: str
    toolchain: str
    kinds: list[str]
    conclusion: str
    log: str
    npu: bool = False
    found_by: str = ""  # "neutral" if the search for its thread named no particular message
    kind_unknown: bool = False  # its thread came to no conclusion
    root: str | list[str] | None = None
    stage: str | None = None
    operator: str | None = None
    node: str | None = None


PARTS: dict[str, Callable[[Sample], bool]] = {
    "from NPUs": lambda sample: sample.npu,
    "found by a neutral search": lambda sample: sample.found_by == "neutral",
    "found by their message": lambda sample: sample.found_by == "message",
    "of three lines or more": lambda sample: len([line for line in sample.log.splitlines() if line.strip()]) >= 3,
}


def read_samples(folder: Path) -> list[Sample]:
    paths = sorted(folder.glob("*.toml"))
    return [Sample(name=path.stem, **tomllib.loads(path.read_text(encoding="utf-8"))) for path in paths]


def score(sample: Sample, found: Explanation) -> dict[str, Result]:
    """Leaves out a fact that neither the label nor `explain` gives."""
    results = {
        "root": score_root(sample, found.error),
        "stage": compare(sample.stage, found.stage),
        "operator": compare(bare_operator(sample.operator), bare_operator(found.details.get("operator"))),
        "node": compare(bare_node(sample.node), bare_node(found.details.get("node"))),
        "cause": None if sample.kind_unknown else score_cause(sample, found),
    }
    return {fact: result for fact, result in results.items() if result}


def score_cause(sample: Sample, found: Explanation) -> Result:
    """A guess counts as asserted. Another vendor's toolchain is wrong whatever the kind; KataGo runs on any."""
    if found.toolchain and sample.toolchain != "katago" and vendor(found.toolchain) != vendor(sample.toolchain):
        return "wrong"
    if found.kind is None:
        return "silent"
    return "right" if found.kind in sample.kinds else "wrong"


def score_root(sample: Sample, error: str | None) -> Result | None:
    if sample.root is None:
        return None
    if not error:
        return "silent"
    roots = [sample.root] if isinstance(sample.root, str) else sample.root
    holds_root = any(squeezed(root) in squeezed(error) for root in roots)
    return "right" if holds_root and lines_spanned(error, sample.log) <= LONGEST_QUOTE else "wrong"


def lines_spanned(error: str, log: str) -> int:
    """Counts the lines of the log whose ends are in the quote, and are not all the same words."""
    ends = {squeezed(line)[-30:] for line in log.splitlines() if len(squeezed(line)) > 10}
    return sum(end in squeezed(error) for end in ends)


def compare(label: str | None, said: str | None) -> Result | None:
    if label is None:
        return "unlabelled" if said else None
    return "silent" if said is None else "right" if said == label else "wrong"


def bare_operator(name: str | None) -> str | None:
    return name and re.sub(r"^.*[.:]|(\(-?\d+\)|-\d+)$", "", name).lower()


def bare_node(name: str | None) -> str | None:
    return name and squeezed(name).strip("'\"`")


def squeezed(text: str) -> str:
    return " ".join(text.split())


def vendor(toolchain: str) -> str:
    return VENDORS.get(toolchain, toolchain)


def share(count: int, total: int, z: float = 1.96) -> str:
    """With its 95% Wilson interval."""
    middle = (count + z * z / 2) / (total + z * z)
    half = z * math.sqrt(count * (total - count) / total + z * z / 4) / (total + z * z)
    return f"{count} ({count / total:.1%}, {max(middle - half, 0):.0%} to {middle + half:.0%})"


def print_table(title: str, scores: Iterable[dict[str, Result]]) -> None:
    counts = Counter(item for results in scores for item in results.items())
    print(title)
    for fact in FACTS:
        if total := sum(counts[fact, result] for result in ("right", "wrong", "silent")):
            right, wrong = share(counts[fact, "right"], total), share(counts[fact, "wrong"], total)
            rest = f"silent {counts[fact, 'silent']}; stated with no label {counts[fact, 'unlabelled']}"
            print(f"  {fact:9}of {total}: right {right}; wrong {wrong}; {rest}")


def report(folder: Path) -> None:
    samples = read_samples(folder)
    if not samples:
        sys.exit(f"{folder} holds no logs.")
    scores = {}
    narrowed = 0
    for sample in samples:
        found = explain_text(sample.log)
        scores[sample.name] = results = score(sample, found)
        narrowed += results.get("cause") == "silent" and not set(found.possible_kinds).isdisjoint(sample.kinds)
        labels = vars(sample) | {"cause": f"{' or '.join(sample.kinds)} on {sample.toolchain}"}
        said = found.details | {
            "root": found.error,
            "stage": found.stage,
            "cause": f"{found.kind} on {found.toolchain}",
        }
        for fact, result in results.items():
            if result in ("wrong", "silent"):
                print(f"{result:7}{fact:9}{sample.name}: {labels[fact]!r}; said {said.get(fact)!r}")
    print_table(f"{folder.name}: {len(samples)} logs", scores.values())
    print(f"  {narrowed} of the silent causes are among those listed as possible")
    for title, is_in_part in PARTS.items():
        if part := [scores[sample.name] for sample in samples if is_in_part(sample)]:
            print_table(f"of those, {title}: {len(part)} logs", part)


if __name__ == "__main__":
    for corpus in [Path(name) for name in sys.argv[1:]] or sorted(LOGS.iterdir()):
        report(corpus)
