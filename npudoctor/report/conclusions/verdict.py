"""How far a pass goes, what it leaves untested, and what to do after a failure."""

from collections.abc import Iterator
from typing import Any

from npudoctor.core.evidence import Evidence
from npudoctor.core.fault_facts import Control, HarmedByFp16
from npudoctor.core.known_errors import known_error
from npudoctor.core.records import Checked
from npudoctor.core.run_facts import Baseline, ReferenceFails, SearchBegan, SearchEnded, SizesChosen
from npudoctor.core.toolchain import Narrator
from npudoctor.core.trial import MACHINE_STOPPED, Trial
from npudoctor.graph.placement import Placement, left_to_cpu
from npudoctor.numerics.accuracy import Accuracy
from npudoctor.report.conclusions.sections import Statements
from npudoctor.text import count, quoted_few

_REPORT_IT = "Please report it, with issue.md and bundle.zip."
_SLOW_COMPILE_SECONDS = 300


def checked(trial: Trial) -> Checked | None:
    """Returns how far a trial that passed went. It is "compare" only if every output was."""
    if not trial.passed:
        return None
    if trial.is_emulated:
        return "compile" if trial.accuracy and trial.accuracy.not_compared else "emulate"
    if trial.accuracy and trial.accuracy.compared and not trial.accuracy.not_compared:
        return "compare"
    return "infer" if trial.stage in ("infer", "benchmark") else "compile"


def fixed_sizes(baseline: Baseline, evidence: Evidence) -> dict[str, Any]:
    """Returns the sizes that the baseline ran at, where the model itself leaves them open."""
    variant, chosen = baseline.setup.variant, evidence.last(SizesChosen)
    guessed = chosen.sizes if chosen and baseline.trial.stage in ("emulate", "infer", "benchmark") else {}
    batch = {"batch": variant.batch} if isinstance(variant.batch, int) else {}
    return {**guessed, **batch, **variant.dims, **{name: list(shape) for name, shape in variant.shapes.items()}}


def not_compared(accuracy: Accuracy | None) -> Iterator[str]:
    """Yields the outputs that were not compared, grouped by the reason."""
    by_reason: dict[str, list[str]] = {}
    for name, reason in accuracy.not_compared.items() if accuracy else ():
        by_reason.setdefault(reason, []).append(name)
    for reason, names in by_reason.items():
        yield f"Whether the outputs are right, for {quoted_few(names)}: {reason}."


def caveats(baseline: Baseline) -> list[str]:
    """Returns what the toolchain and the witnesses say of how far the verdict can be believed."""
    trial, target = baseline.trial, baseline.setup.target
    return [*Narrator.of(target).caveats(target, trial), *(trial.accuracy.warnings if trial.accuracy else ())]


def about_baseline(baseline: Baseline) -> Statements:
    trial, target = baseline.trial, baseline.setup.target
    if trial.verdict == "unavailable":
        yield from (("next_steps", step) for step in Narrator.of(target).if_unavailable(target))
        return
    yield from (("warnings", text) for text in caveats(baseline))
    yield from (
        ("not_tested", text) for text in (*not_compared(trial.accuracy), *Narrator.of(target).not_tested(target, trial))
    )
    if trial.passed and (seconds := trial.seconds_in("compile")) > _SLOW_COMPILE_SECONDS:
        yield "notes", f"The compile took {seconds:.0f} s. With --timeout 60, npudoctor looks for where the time goes."
    if trial.verdict == "timeout":
        longer = f"--timeout {4 * trial.seconds:.0f} --budget {12 * trial.seconds:.0f}"
        yield "next_steps", f"Slow is not stuck: give it longer with {longer if baseline.model else '--timeout'}."
    elif trial.kind == MACHINE_STOPPED:
        yield "next_steps", "The same command, once more, repeats that trial."
    elif trial.verdict == "out-of-memory":
        yield "next_steps", "Close other programs; --memory sets npudoctor's own cap."


def about_placement(placement: Placement, was_fixed: bool) -> Statements:
    """Yields the warning about real work on the CPU, with its cost."""
    if not placement.declined:
        return
    cost = f"The device runs the rest in {count(placement.parts, 'part')}, and data is copied to and from each"
    yield "warnings", f"The provider leaves to the CPU {left_to_cpu(placement)}. {cost}."
    if not was_fixed:
        yield "next_steps", "`npudoctor fix`, with the same options, tries to move the CPU's work onto the device."


def with_no_workaround(baseline: Baseline, evidence: Evidence) -> Iterator[str]:
    """Yields the next steps for a failure that nothing was found to cure."""
    known = known_error(baseline.as_fault())
    if known and not known.runs_check and not known.is_guess and not evidence.of(SearchEnded):
        yield known.next_step
    if any(control.passes_needed is None for control in evidence.of(Control)):
        yield "Run the same command again. If it fails only now and then, report it with issue.md and bundle.zip."
    elif evidence.of(ReferenceFails):
        yield "Mend the model, or export it again."
    elif baseline.trial.is_not_finite_in_fp32_too:
        yield "Check that the model is meant for these inputs. --inputs gives others."
    elif evidence.last(SearchEnded) is not None and evidence.last(HarmedByFp16):
        yield "No workaround was found. Use a device that computes in FP32, or check on real data with --inputs."
    elif evidence.of(SearchEnded):
        yield f"No workaround was found. {_REPORT_IT}"
    elif evidence.of(SearchBegan):
        yield "The search for a workaround was cut short."
