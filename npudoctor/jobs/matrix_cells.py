"""Turns a report, from this machine or another, into cells of a matrix."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from npudoctor import toolchains
from npudoctor.core.records import Checked, Measurement
from npudoctor.errors import InputError
from npudoctor.graph.placement import Placement
from npudoctor.numerics.accuracy import Accuracy
from npudoctor.report.bundle import read_bundle
from npudoctor.report.findings import Cell, FaultFound
from npudoctor.report.report import Report, read_report
from npudoctor.report.summary import DEPTHS, VERDICTS
from npudoctor.settings import Settings, setup_of
from npudoctor.supervisor.outcome import Verdict
from npudoctor.text import describe_changes, describe_sizes, listed, shell_words, spell_share, spell_value

_PLACE = ("runtime", "device", "platform", "provider")
_MACHINE = ("CPU", "GPU", "NPU driver", "System")
_VALUE_FLAGS = {
    "openvino": "--openvino",
    "provider_wheel": "--provider-wheel",
    "stack_mb": "--stack-size",
    "board": "--board",
    "blocks": "--blocks",
    "batch": "--batch",
}
_SWITCHES = {"masked": "--masked", "scale8": "--skip-scale8", "nhwc": "--nchw"}
_MOST_OPERATORS, _LONGEST_CULPRIT = 4, 90


def read_cells(path: Path) -> list[Cell]:
    """Returns the cells in a report.json or a bundle. Raises InputError if it has no verdicts of models."""
    report = read_bundle(path)[0] if zipfile.is_zipfile(path) else read_report(path)
    if report.command not in ("check", "reduce", "smoke", "matrix") or not (report.models or report.cells):
        raise InputError(f"{path} is a report of `{report.command}`. --from takes those of check, smoke and matrix.")
    return cells_of(report)


def cells_of(report: Report, source: str | None = None, page: str | None = None) -> list[Cell]:
    """`source`: the model as the user named it. `page`: where the report's own page is."""
    if report.command == "matrix":
        return report.cells
    if report.command == "smoke":
        return [_of_measurement(report, row) for row in report.measurements]
    model, passed = report.models[0], report.verdict == "pass"
    checked = (report.checked or ("infer" if report.accuracy else "compile")) if passed else None
    culprit = "" if passed else _culprit(report)
    summary = _summary(report.verdict, checked, report.accuracy, report.placement, culprit)
    if report.objections:
        summary += "; fails --strict"
    if report.sizes and (passed or "batch" in report.sizes):
        summary += f"; at {describe_sizes(report.sizes, _MOST_OPERATORS)}"
    return [
        Cell(
            model=model.name,
            sha256=model.sha256,
            verdict=report.verdict,
            checked=checked,
            summary=summary,
            culprit=culprit,
            failed=report.verdict not in ("pass", "unavailable", "timeout") or bool(report.objections),
            page=page,
            **_figures(report.accuracy, report.placement),
            **_place(report, report.settings, None if passed else source or model.name),
        )
    ]


def _of_measurement(report: Report, row: Measurement) -> Cell:
    passed = row.verdict == "pass"
    checked = (row.checked or ("infer" if row.accuracy else "compile")) if passed else None
    trial = next((trial for trial in report.trials if trial.id == row.trial), None)
    culprit = "" if passed else _shortened(row.detail)
    return Cell(
        model=row.name,
        sha256=next((model.sha256 for model in report.models if model.name == row.model), None),
        verdict=row.verdict,
        checked=checked,
        summary=_summary(row.verdict, checked, row.accuracy, row.placement, culprit),
        culprit=culprit,
        failed=row.verdict not in ("pass", "unavailable", "timeout"),
        **_figures(row.accuracy, row.placement),
        **_place(report, trial.settings if trial else report.settings | row.settings, None if passed else row.model),
    )


def _figures(accuracy: Accuracy | None, placement: Placement | None) -> dict[str, Any]:
    error = accuracy.worst if accuracy and accuracy.errors else None
    return {"error": error, "share": placement.share if placement else None}


def _place(report: Report, settings: Mapping[str, Any], failing_model: str | None) -> dict[str, Any]:
    machine = {check.name: check.detail for check in report.environment}
    name = _target_name(settings)
    options = {key: value for key, value in settings.items() if key not in Settings.__struct_fields__}
    place = report.ran_on.get("target") or describe_changes({key: settings.get(key) for key in _PLACE})
    return {
        "target": (name or place) + (f", {describe_changes(options)}" if options else ""),
        "ran_on": ", ".join(dict.fromkeys([place, *report.ran_on.values()])),
        "machine": ", ".join(machine[key] for key in _MACHINE if key in machine) or "an unknown machine",
        "packages": report.packages,
        "command": _command(failing_model, name, settings, options) if failing_model else "",
    }


def _target_name(settings: Mapping[str, Any]) -> str | None:
    for entry in toolchains.named_targets():
        flat = entry.target.toolchain.checked(entry.target).flat()
        if all(settings.get(key) == flat[key] for key in _PLACE):
            return entry.name
    return None


def _command(model: str, target: str | None, settings: Mapping[str, Any], options: Mapping[str, Any]) -> str:
    """The `check` that repeats a cell, and goes on to a workaround."""
    words = ["npudoctor", "check", f"./{model}" if model.startswith("-") else model]
    place = {"target": target} if target else {key: settings[key] for key in _PLACE if settings.get(key)}
    for key, value in place.items():
        words += [f"--{key}", str(value)]
    defaults = setup_of(Settings()).flat()
    given = {key: value for key, value in settings.items() if value != defaults.get(key)}
    for key, flag in _VALUE_FLAGS.items():
        if key in given:
            words += [flag, spell_value(given[key])]
    words += [flag for key, flag in _SWITCHES.items() if key in given]
    for flag, sizes in (("--shape", given.get("shapes")), ("--dim", given.get("dims"))):
        for name, size in sizes.items() if isinstance(sizes, dict) else ():
            words += [flag, f"{name}={spell_value(size)}"]
    if "onnxruntime" in given:
        words += ["--release", f"onnxruntime=={given['onnxruntime']}"]
    for key, value in options.items():
        is_package = "-" in key  # which no option's name has
        words += ["--release", f"{key}=={value}"] if is_package else ["--set", f"{key}={value}"]
    return shell_words(words)


def _summary(
    verdict: Verdict, checked: Checked | None, accuracy: Accuracy | None, placement: Placement | None, culprit: str
) -> str:
    if not checked:
        return f"{VERDICTS[verdict]}: {culprit}" if culprit else VERDICTS[verdict]
    parts = [DEPTHS[checked][0]]
    if accuracy and accuracy.errors:
        parts.append(f"error {accuracy.worst:.2%}")
    if placement:
        parts.append(f"{spell_share(placement.share)} on the device")
    return "; ".join(parts)


def _culprit(report: Report) -> str:
    if report.faults:
        return "; then ".join(map(_of_fault, report.faults))
    if report.reproducer and report.reproducer.operators:
        return f"at {listed([node.op for node in report.reproducer.operators])}"
    if report.verdict == "unavailable":
        return _shortened(report.failure.summary if report.failure else " ".join(report.warnings[:1]))
    return _shortened(report.failure.summary) if report.failure else ""


def _of_fault(fault: FaultFound) -> str:
    if fault.brief or not 0 < len(fault.operators) <= _MOST_OPERATORS:
        return fault.brief or _shortened(fault.summary)
    return f"at {listed(fault.operators)}"  # a stored report may have no `brief`


def _shortened(text: str) -> str:
    text = " ".join(text.split()).rstrip(".")
    return text if len(text) <= _LONGEST_CULPRIT else f"{text[: _LONGEST_CULPRIT - 3]}..."
