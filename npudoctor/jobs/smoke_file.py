"""The smoke test's TOML file: models, their settings, and the failures that are expected."""

import re
import tomllib
from pathlib import Path
from typing import Any, Literal

import msgspec

from npudoctor.core.setups import Batch
from npudoctor.errors import InputError
from npudoctor.settings import Settings, changed, spans_of, target_fields, validated
from npudoctor.text import decode, read_bytes

MAX_MB = 1
Expectation = Literal["pass", "fail", "error", "crash", "hang", "timeout", "out-of-memory", "wrong-result"]


class Given(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    target: str | None = None
    device: str | None = None
    platform: str | int | None = None
    runtime: str | None = None
    provider: str | None = None
    openvino: str | None = None
    properties: dict[str, str | int] = {}
    board: int | None = None
    masked: bool | None = None
    scale8: bool | None = None
    nhwc: bool | None = None
    blocks: int | None = None
    batch: Batch | None = None
    shapes: dict[str, tuple[int, ...]] = {}
    dims: dict[str, int | str] = {}
    releases: dict[str, str] = {}

    def changes(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in Given.__struct_fields__}
        changes = {name: value for name, value in values.items() if value not in (None, {}) and name != "properties"}
        if self.target:
            del changes["target"]
            changes = {"platform": None, "provider": None} | target_fields(self.target) | changes
        changes |= {"board": (self.board, self.board)} if self.board is not None else {}
        changes |= {"platform": str(self.platform)} if self.platform else {}
        return changes | {key: str(value) for key, value in self.properties.items()}


class Entry(Given, kw_only=True):
    path: str
    name: str | None = None
    expect: Expectation = "pass"


class _File(msgspec.Struct, forbid_unknown_fields=True):
    model: list[Entry]
    settings: Given = msgspec.field(default_factory=Given)
    format: Literal[1] = 1


class SmokeCase(msgspec.Struct):
    name: str
    source: str
    settings: Settings
    shown: dict[str, Any]  # what is particular to it
    expected: Expectation = "pass"


def read_cases(path: Path, given: dict[str, Any]) -> list[SmokeCase]:
    """A model's own settings win over the options `given`, and those over the file's [settings]."""
    try:
        file = msgspec.convert(tomllib.loads(decode(read_bytes(path, MAX_MB))), _File)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError, RecursionError) as error:
        raise InputError(f"{path.name} is not a valid smoke file: {error}. docs/ci.md has the format.") from None
    if not file.model:
        raise InputError(f"{path.name} lists no model. Add a [[model]] with a path.")
    cases = []
    for entry in file.model:
        source = entry.path if re.match("katago:|builtin:", entry.path, re.I) else str(path.parent / entry.path)
        settings = validated(changed(Settings(), file.settings.changes() | given | entry.changes()))
        cases.append(SmokeCase(entry.name or Path(entry.path).name, source, settings, entry.changes(), entry.expect))
    return cases


def at_each_size(case: SmokeCase) -> list[SmokeCase]:
    """A range is tested at its two ends, and a list at each of its sizes. Several of them are walked side by side."""
    spans = spans_of(case.settings)
    sizes = {name: span.compiled or (max(span.least, 1), span.most) for name, span in spans.items()}
    turns = range(max(map(len, sizes.values()), default=0))
    rows = dict.fromkeys(tuple(one[min(turn, len(one) - 1)] for one in sizes.values()) for turn in turns)
    dims = [case.settings.dims | dict(zip(sizes, row, strict=True)) for row in rows]
    return [
        msgspec.structs.replace(case, settings=changed(case.settings, {"dims": one}), shown=case.shown | {"dims": one})
        for one in dims
    ] or [case]
