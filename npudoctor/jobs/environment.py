"""Are the driver, the firmware and the runtimes in order?"""

import threading
from concurrent.futures import ThreadPoolExecutor

from npudoctor.host import checks
from npudoctor.host.facts import Check
from npudoctor.progress import Progress
from npudoctor.settings import Settings
from npudoctor.supervisor.outcome import Outcome
from npudoctor.supervisor.scratch import Scratch
from npudoctor.supervisor.watchdog import Limits
from npudoctor.trials import releases
from npudoctor.trials.probe_pool import ProbePool

_LIMITS = Limits(seconds=30, memory_mb=4096, idle=10)


def environment() -> list[Check]:
    with Scratch() as scratch, ThreadPoolExecutor() as threads:
        pool = ProbePool(scratch, Progress())

        def describe(settings: Settings) -> Outcome:
            probe = pool.take(settings, may_be_used=False)
            with probe.child:
                return probe.ask({}, _LIMITS, threading.Event())

        runtimes = Settings(runtime="openvino"), Settings(runtime="onnxruntime")
        asked = {settings.runtime: threads.submit(describe, settings) for settings in runtimes}
        machine = checks.inspect()
        found = checks.machine_checks(machine, releases.installed("openvino"))
        return found + checks.runtime_checks(machine, {name: job.result() for name, job in asked.items()})
