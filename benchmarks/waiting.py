"""waiting.py EARLIER THREE_FAULTS.onnx MODEL.onnx [OPTION]...: how long `fix` keeps its user waiting. On Linux.

EARLIER is a checkout of the release to compare with. MODEL needs only one static size, which the options give.
Each figure is the median of three runs, and the two releases take turns.
"""

import os
import sys
import tempfile
import time
import uuid
from pathlib import Path
from statistics import median

from timing import HERE, against, timed

from npudoctor import Progress, Settings
from npudoctor.core.installer import Installer
from npudoctor.settings import target_of, validated

RUNS = range(3)


def fix(checkout, model, folder: Path, *options: str, run: str = "") -> tuple[float, float]:
    """Returns the seconds until the file was there, and until the end. Only equal `run`s share remembered trials."""
    (file := folder / "fixed.onnx").unlink(missing_ok=True)
    env = {**os.environ, "PYTHONPATH": str(checkout), "BENCHMARK_RUN": run or uuid.uuid4().hex}
    command = sys.executable, "-m", "npudoctor", "fix", model, "-o", file, "--target", "lunar-lake", *options
    started = time.time()
    done = timed(*command, cwd=folder, env=env)
    done.when("FIXED")
    return file.stat().st_mtime - started, done.seconds


def bare_compile(model: Path) -> float:
    """In the very Python for Windows that the trials use."""
    target = target_of(validated(Settings.for_target("lunar-lake")))
    probe = target.toolchain.command(target, Installer.of(target).fetch(target, Progress()), None)
    return timed(*probe.argv[:2], HERE / "bare_compile.py", model, env=os.environ | dict(probe.env)).when("compiled")


def main(earlier: str, three_faults: str, model: str, *options: str) -> bool:
    checkouts, faulty, real = (
        (Path(earlier).absolute(), HERE.parent),
        Path(three_faults).absolute(),
        Path(model).absolute(),
    )
    old, new, again, old_static, static, bare = ([] for _ in range(6))
    for _ in RUNS:
        with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
            old.append(fix(checkouts[0], faulty, Path(one))[1])
            new.append(fix(checkouts[1], faulty, Path(other), run=other)[1])
            again.append(fix(checkouts[1], faulty, Path(other), run=other)[1])
        with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
            old_static.append(fix(checkouts[0], real, Path(one), *options)[0])
            static.append(fix(checkouts[1], real, Path(other), *options)[0])
            bare.append(bare_compile(Path(other, "fixed.onnx")))
        print(*(f"{times[-1]:.1f}" for times in (old, new, again, old_static, static, bare)), flush=True)
    old, new, again, old_static, static, bare = map(median, (old, new, again, old_static, static, bare))
    print(f"One static size: {static:.1f} s, earlier {old_static:.1f} s; a bare compile {bare:.1f} s")
    met = [
        against(f"Three faults ({new:.1f} s), over the earlier release ({old:.1f} s)", new / old, 0.35),
        against(f"The same again ({again:.1f} s), over the first run", again / new, 0.2),
        against("One static size, less 10 s, in bare compiles", (static - 10) / bare, 1.5),
    ]
    return all(met)


sys.exit(not main(*sys.argv[1:]))
