"""What the experiments show, in words, with the bisections that sharpen it."""

from npudoctor.diagnosis.case import Case
from npudoctor.diagnosis.experiments import LARGEST_STACK_MB, Candidate
from npudoctor.diagnosis.findings import UNRELATED_GRAPH, Experiment, Findings
from npudoctor.diagnosis.known_errors import recognise
from npudoctor.diagnosis.reduction.search import smallest_failing
from npudoctor.diagnosis.remedies import Proof, Remedies
from npudoctor.models import shapes
from npudoctor.settings import Settings
from npudoctor.trials.lab import MACHINE_STOPPED

_STACKS_MB = (2, 4, 8, 16, 32, 64, 128, LARGEST_STACK_MB)


def _changing(findings: Findings, *keys: str) -> list[Experiment]:
    return [experiment for experiment in findings.experiments if tuple(experiment.settings) == keys]


def about_stack(case: Case, remedies: Remedies) -> list[Proof]:
    """Returns the smallest stack that suffices, if that is less than the largest."""
    for experiment in _changing(case.findings, "stack_mb"):
        if experiment.result == "same" and case.failure.kind == "stack-overflow":
            case.conclude(f"It still overflows a {LARGEST_STACK_MB} MB stack, so this is probably endless recursion.")
        elif experiment.result == "passes":

            def passing(steps: list[int]) -> list[bool]:
                return [remedies.passes(f"a {_STACKS_MB[i]} MB stack", {"stack_mb": _STACKS_MB[i]}) for i in steps]

            enough = _STACKS_MB[smallest_failing(-1, len(_STACKS_MB) - 1, passing, 1)]
            case.conclude(f"The recursion is deep, not endless: a stack of {enough} MB suffices.")
            if enough < LARGEST_STACK_MB:
                return [remedies.proof_of(Candidate(f"{enough} MB stack", {"stack_mb": enough}, "setting"))]
    return []


def about_batch(case: Case, remedies: Remedies) -> list[Proof]:
    """Returns the largest batch that works, if that is more than 1."""
    batch = case.settings.batch or 1
    for experiment in _changing(case.findings, "batch"):
        if experiment.settings["batch"] == "dynamic" and experiment.result in ("same", "different", "passes"):
            how = {"same": "fails in the same way", "different": "fails in another way", "passes": "passes"}
            case.conclude(f"It fails although the batch is static ({batch}); a dynamic batch {how[experiment.result]}.")
        elif experiment.result == "passes" and not isinstance(case.settings.batch, int):
            case.conclude("The dynamic batch matters: it passes with the batch fixed at 1.")
        elif experiment.result == "passes" and isinstance(batch, int):

            def failing(sizes: list[int]) -> list[bool]:
                return [not remedies.passes(f"batch {size}", {"batch": size}) for size in sizes]

            largest = smallest_failing(1, batch, failing, 1) - 1
            case.conclude(f"The batch matters: {largest} passes, and {largest + 1} does not.")
            if largest > 1:
                return [
                    remedies.proof_of(
                        Candidate(f"batch {largest}", {"batch": largest}, "config" if case.net else "setting")
                    )
                ]
    return []


def about_shapes(case: Case) -> None:
    found = _changing(case.findings, "shapes")
    if not found or found[0].result != "passes":
        return
    graph = case.model.draft(case.settings).proto.graph
    symbols = shapes.open_dimensions(graph)
    needed = [
        symbol
        for symbol, left_open in zip(symbols, found[1:], strict=True)
        if left_open.result in ("same", "different")
    ]
    detail = f" These must each be fixed: {', '.join(needed)}." if needed else ""
    case.conclude(f"Dynamic dimensions are the cause: it passes with static shapes.{detail}")
    for (name, axis), size in shapes.required_sizes(graph).items():
        what = "channel count" if axis == 1 else f"axis {axis}"
        case.conclude(
            f"The {what} of {name!r} is left dynamic, but the weights allow only one size: it must be {size}."
        )


def about_generations(case: Case) -> None:
    found = _changing(case.findings, "platform")
    groups = {"Also fails for": "same", "Does not fail for": "passes"}
    named = {text: [e.name.removesuffix(", offline") for e in found if e.result == r] for text, r in groups.items()}
    if sentences := [f"{text} {', '.join(names)}." for text, names in named.items() if names]:
        case.findings.notes.append(f"Other NPUs, offline, on the smallest failing graph at hand: {' '.join(sentences)}")


def owner(findings: Findings, settings: Settings) -> str:
    """Whose bug it appears to be; empty where no trial showed that there is one."""
    failure = findings.failure
    assert failure

    def result(*keys: str) -> set[str]:
        return {e.result for e in findings.experiments if set(keys) <= e.settings.keys()}

    if failure.kind == MACHINE_STOPPED or (
        findings.verdict in ("timeout", "out-of-memory") and not findings.reproducer
    ):
        return ""
    if any(e.name == UNRELATED_GRAPH and e.result == "same" for e in findings.experiments):
        return "the settings or the set-up: it fails whatever the model"
    if findings.accuracy and findings.accuracy.reference_too:
        return "the model, or its inputs: the FP32 reference on the CPU is not finite either"
    if failure.stage in ("start", "import", "devices"):
        return "the set-up: it fails before the model is read"
    if "passes" in result("shapes") or (not isinstance(settings.batch, int) and "passes" in result("batch")):
        crash = ", although the compiler should refuse them and not crash" if findings.verdict == "crash" else ""
        return f"the model: it has dynamic dimensions, which this device does not take{crash}"
    if settings.runtime == "onnxruntime" and any(
        e.settings == {"runtime": "openvino"} and e.on_whole == "passes" for e in findings.experiments
    ):
        return (
            "ONNX Runtime's provider, or the OpenVINO release in it: the model passes when OpenVINO is called directly"
        )
    known = next(iter(recognise("\n".join(failure.lines))), None)
    if known and known.owner in ("the set-up", "the driver"):
        return f"{known.owner}: {known.cause}"
    if not settings.uses_openvino:
        return f"{settings.provider}, or the model; no trial told them apart"
    if settings.runtime == "onnxruntime" and not result("runtime") & {"same", "different"}:
        return "ONNX Runtime, its OpenVINO provider or what lies below them; no trial told them apart"
    if failure.stage == "read":
        return "OpenVINO's model reader, or the model: it fails before any device is involved"
    if failure.stage == "compile":
        if not settings.device.startswith("NPU"):
            return f"the compiler in OpenVINO's {settings.device} plugin"
        return "the NPU compiler" + (": it fails with no device or driver involved" if settings.offline else "")
    if settings.device == "CPU":
        return "OpenVINO's CPU plugin, or the model"
    if findings.verdict == "wrong-result":
        return "the device's precision, its compiler or its driver: the FP32 reference on the CPU differs"
    return "the driver, or the code that the compiler made for the device: it fails only once that runs"
