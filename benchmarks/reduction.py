"""reduction.py MODEL...: `reduce` beside `polygraphy debug reduce`, on OpenVINO 2026.2.1. On Windows.

Both get the same ONNX file; a KataGo net is exported first. Polygraphy is told the failure's
text, which npudoctor must find by itself.
"""

import os
import re
import sys
import tempfile
from pathlib import Path

import onnx
from timing import BARE_COMPILE, NPUDOCTOR, OFFLINE, release_folder, timed

from npudoctor import read_report

RELEASE = "2026.2.1"
PEER = ["polygraphy==0.53.6", "onnx-graphsurgeon"]


def ours(model: Path, folder: Path) -> tuple[int, int, float, float, str]:
    arguments = "-o", folder / "ours.onnx", "--out", folder / "out", "--openvino", RELEASE
    timed(*NPUDOCTOR, "reduce", model, *OFFLINE, *arguments).when("Wrote")
    report = read_report(folder / "out/report.json")
    failed = [trial for trial in report.trials if trial.signature == report.failure.signature]
    start = failed[0].started + failed[0].seconds
    reached = min(t.started + t.seconds for t in failed if t.nodes == report.reproducer.nodes)
    trials = sum(start <= trial.started < reached for trial in report.trials)
    end = max(trial.started + trial.seconds for trial in report.trials)
    longest_phrase = max(re.findall(r"[A-Za-z ]+", failed[0].reason or "stack overflow"), key=len)
    return report.reproducer.nodes, trials, reached - start, end - start, longest_phrase.strip()


def polygraphy(model: Path, folder: Path, packages: str, failure: str) -> tuple[int, int, float]:
    main = "import sys; from polygraphy.tools import main; sys.exit(main())"
    check = *BARE_COMPILE, "polygraphy_debug.onnx", release_folder(RELEASE)
    arguments = "--mode", "bisect", "-o", "peer.onnx", "--fail-regex", failure, "--check", *check
    env = {**os.environ, "PYTHONPATH": packages, "PYTHONIOENCODING": "utf-8", "ORT_DISABLE_TELEMETRY": "1"}
    run = timed(sys.executable, "-c", main, "debug", "reduce", model, *arguments, cwd=folder, env=env)
    if run.code:
        print(run.text[-1500:], file=sys.stderr)
    result = folder / "peer.onnx"
    nodes = len(onnx.load(result if result.exists() else model, load_external_data=False).graph.node)
    return nodes, len(re.findall(r"RUNNING \| Iteration", run.text)), run.seconds


def main(sources: list[str]) -> None:
    release_folder(RELEASE)
    print("| Model | Nodes | Trials | Seconds | To the end | Polygraphy: nodes | Trials | Seconds |")
    with tempfile.TemporaryDirectory() as packages:
        pip = sys.executable, "-m", "pip", "install", "--no-deps", "--target", packages
        timed(*pip, *PEER).when("Successfully installed")
        for source in sources:
            with tempfile.TemporaryDirectory() as name:
                folder, model = Path(name), Path(source).absolute()
                if model.suffix != ".onnx":
                    model = folder / "net.onnx"
                    timed(*NPUDOCTOR, "export", source, "--batch", 1, "-o", model).when("Wrote")
                *figures, failure = ours(model, folder)
                figures += polygraphy(model, folder, packages, failure)
                cells = [Path(source).name, *(str(round(figure, 1)) for figure in figures)]
                print(f"| {' | '.join(cells)} |", flush=True)


main(sys.argv[1:])
