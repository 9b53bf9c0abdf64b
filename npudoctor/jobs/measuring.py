"""A trial as a row of a table, for `tune` and `smoke`."""

from statistics import median
from typing import Any

from npudoctor.core.profiler import work_in
from npudoctor.core.records import Measurement
from npudoctor.core.run_facts import Baseline
from npudoctor.report.conclusions.outcomes import in_words
from npudoctor.report.conclusions.verdict import checked


def measurement(name: str, shown: dict[str, Any], run: Baseline, expected: str = "pass") -> Measurement:
    assert run.model
    trial, batch = run.trial, run.setup.variant.batch
    compiled = trial.passed or trial.stage in ("load", "infer", "benchmark")
    speed: dict[str, Any] = {}
    if latencies := trial.info.get("latencies"):
        typical = median(latencies)
        speed["latency_ms"] = round(1000 * typical, 4)
        speed["per_second"] = round((batch if isinstance(batch, int) else 1) / typical, 2)
        speed["spread"] = round((max(latencies) - min(latencies)) / typical, 3)
    detail = "compiled only" if checked(trial) == "compile" else ""
    return Measurement(
        name=name,
        model=run.model.name,
        settings=shown,
        verdict=trial.verdict,
        detail=detail if trial.passed else in_words(trial),
        trial=trial.id,
        seconds=trial.seconds,
        compile_seconds=round(trial.seconds_in("compile"), 2) if compiled else None,
        accuracy=trial.accuracy,
        expected=expected,
        checked=checked(trial),
        placement=trial.placement,
        work=work_in(run.setup.target, trial),
        **speed,
    )
