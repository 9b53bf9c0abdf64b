"""A trial as a row of a table, for `tune` and `smoke`."""

from statistics import median
from typing import Any

import msgspec

from npudoctor.diagnosis.findings import in_words
from npudoctor.diagnosis.numerics import Accuracy
from npudoctor.report.report import Measurement
from npudoctor.trials.trial import Plan, Trial


def measurement(name: str, model: str, shown: dict[str, Any], plan: Plan, trial: Trial) -> Measurement:
    row = Measurement(
        name=name, model=model, settings=shown, verdict=trial.verdict, trial=trial.id, seconds=trial.seconds
    )
    if not trial.passed:
        row.detail = in_words(trial)
    elif not plan.feeds:
        row.detail = "compiled only"
    if trial.passed or trial.stage in ("load", "infer", "benchmark"):
        row.compile_seconds = round(trial.seconds_in("compile"), 2)
    if "accuracy" in trial.info:
        row.accuracy = msgspec.convert(trial.info["accuracy"], Accuracy)
    if latencies := trial.info.get("latencies"):
        batch = next((len(array) for array in plan.feeds[0].values() if array.ndim), 1) if plan.settings.batch else 1
        typical = median(latencies)
        row.latency_ms, row.per_second = round(1000 * typical, 4), round(batch / typical, 2)
        row.spread = round((max(latencies) - min(latencies)) / typical, 3)
    return row
