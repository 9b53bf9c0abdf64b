"""What the benchmarks share: running a command, and seeing when it says what."""

import contextlib
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

HERE = Path(__file__).absolute().parent
NPUDOCTOR = [sys.executable, HERE / "narrated.py"]
BARE_COMPILE = [sys.executable, HERE / "bare_compile.py"]
OFFLINE = ["--platform", "lunar-lake", "--no-cache"]


@dataclass
class Run:
    seconds: float
    code: int
    lines: list[tuple[float, str]]
    peak_mb: float  # of the first process, not of its children

    def when(self, text: str) -> float:
        times = [seconds for seconds, line in self.lines if text in line]
        if not times:
            sys.exit(f"{text!r} never showed in:\n{self.text}")
        return times[0]

    @property
    def text(self) -> str:
        return "\n".join(line for _, line in self.lines)


def timed(*argv, cwd=None, env=None) -> Run:
    peak, lines, start = [0], [], time.perf_counter()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    process = subprocess.Popen(list(map(str, argv)), cwd=cwd, env=env, **pipes)

    def read() -> None:
        for raw in process.stdout:
            lines.append((time.perf_counter() - start, raw.decode(errors="replace").rstrip()))

    threading.Thread(target=_watch_memory, args=(process, peak), daemon=True).start()
    (reader := threading.Thread(target=read, daemon=True)).start()
    code, seconds = process.wait(), time.perf_counter() - start
    reader.join(2)  # Wine's desktop process may have inherited the pipe
    return Run(seconds, code, lines, peak[0] / 2**20)


def _watch_memory(process: subprocess.Popen, peak: list[int]) -> None:
    with contextlib.suppress(psutil.Error, OSError, IndexError):
        while sys.platform == "linux" and process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak[0] = 1024 * int(status.split("VmHWM:")[1].split()[0])
            time.sleep(0.02)


def release_folder(release: str) -> str:
    """Where that OpenVINO is, downloaded now so that no timing includes it; "" for the installed one."""
    from npudoctor import Progress
    from npudoctor.core.packages import install, not_installed

    return "".join(str(install(needed, Progress())) for needed in not_installed([f"openvino=={release}"]))


def against(what: str, value: float, target: float) -> bool:
    print(f"{what}: {value:.2f}; the target is at most {target}: {'met' if value <= target else 'MISSED'}")
    return value <= target
