"""The lines of code that put what `fix` wrote to use."""

import json
from pathlib import PurePosixPath

from npudoctor.core.evidence import Evidence
from npudoctor.core.fault_facts import Cure
from npudoctor.core.run_facts import Baseline, FileWritten
from npudoctor.core.toolchain import Narrator


def usage(evidence: Evidence) -> list[str]:
    written, baseline, cure = evidence.last(FileWritten), evidence.last(Baseline), evidence.last(Cure)
    if not (written and baseline and baseline.model and baseline.model.is_authored):
        return []  # a family's own program is not given code
    if cure and cure.files.script and (module := PurePosixPath(cure.files.script).stem).isidentifier():
        return [f"from {module} import load", "session = load()"]
    if cure and cure.files.script:
        return [f"session = importlib.import_module({json.dumps(PurePosixPath(cure.files.script).stem)}).load()"]
    target = baseline.setup.target
    return Narrator.of(target).code_to_open(target, written.path)
