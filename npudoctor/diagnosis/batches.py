"""A model that is right at one batch can be wrong at another: KataGo's nets gave NaN at batch 1 only."""

import msgspec

from npudoctor.diagnosis.findings import Findings, in_words
from npudoctor.diagnosis.planner import Planner
from npudoctor.models.model import KataGoModel, Model
from npudoctor.models.shapes import has_open_batch
from npudoctor.settings import Settings
from npudoctor.trials.lab import OutOfTime
from npudoctor.trials.trial import Trial


def check_batches(
    planner: Planner, model: Model, settings: Settings, findings: Findings
) -> tuple[Trial, Settings] | None:
    """Tries batch 1 and 2, beside the user's own. Returns the trial that fails, if one does."""
    as_given = msgspec.structs.replace(settings, batch=None, shapes={})
    if (
        settings.offline
        or settings.shapes
        or not (isinstance(model, KataGoModel) or has_open_batch(model.draft(as_given).proto.graph))
    ):
        return None
    for batch in sorted({1, 2} - {settings.batch if isinstance(settings.batch, int) else 1}):
        other = settings.changed({"batch": batch})
        graph = model.graph(other, planner.lab.store)
        plan = planner.whole(graph, other, f"The whole model at batch {batch}")
        try:
            trial = planner.lab.run(plan)
        except OutOfTime:
            findings.warnings.append(f"At batch {batch}, which you did not ask for, the run's time was up.")
            return None
        if trial.verdict in ("timeout", "unavailable"):
            findings.warnings.append(
                f"At batch {batch}, which you did not ask for, there is no verdict. {in_words(trial)}"
            )
        elif trial.failed and isinstance(planner.reference(graph, other, list(plan.feeds)), Trial):
            findings.not_tested.append(f"Batch {batch}: the CPU cannot run it either, so the first axis is no batch.")
        elif trial.failed:
            findings.causes.append(f"It passes at batch {settings.batch or 1}, and fails at batch {batch}.")
            return trial, other
        else:
            findings.notes.append(f"Batch {batch} passes too.")
    return None
