"""real_models.py FOLDER [--fetch-only] [MODEL]...: `npudoctor fix` for Lunar Lake on real models, as a table.

These have no program of a user's to judge them; served_models.py has those that do.

The models that FOLDER lacks are fetched or exported into it first. That needs huggingface_hub, onnx, torch and
transformers 4.46, but not npudoctor. The files of each run go into FOLDER/MODEL.
"""

import argparse
import contextlib
import json
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

NPUDOCTOR = [sys.executable, "-m", "npudoctor"]


def download(repository: str, file: str, path: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copy(hf_hub_download(repository, file), path)


def export(net, call: Callable, inputs: dict, outputs: list[str], open_axes: dict, path: Path) -> None:
    """Writes `call(*inputs)` as torch.onnx.export traces it."""
    import torch

    class Traced(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.net = net

        def forward(self, *arguments):
            return call(*arguments)

    names = {"input_names": list(inputs), "output_names": outputs, "dynamic_axes": open_axes}
    torch.onnx.export(Traced().eval(), tuple(inputs.values()), path, opset_version=17, dynamo=False, **names)


def load(kind: str, repository: str):
    import transformers

    return getattr(transformers, kind).from_pretrained(repository, attn_implementation="eager")


def export_text(net, path: Path) -> None:
    import torch

    inputs = {name: torch.ones(2, 8, dtype=torch.int64) for name in ("input_ids", "attention_mask")}
    open_axes = {name: {0: "batch_size", 1: "sequence_length"} for name in inputs}
    export(net, lambda ids, mask: net(ids, attention_mask=mask)[0], inputs, ["output"], open_axes, path)


def t5_encoder(path: Path) -> None:
    export_text(load("T5EncoderModel", "google-t5/t5-small"), path)


def export_one_input(net, name: str, shape: tuple, open_axes: dict, path: Path) -> None:
    import torch

    export(net, lambda values: net(values)[0], {name: torch.randn(shape)}, ["output"], {name: open_axes}, path)


def dinov2(path: Path) -> None:
    export_one_input(load("Dinov2Model", "facebook/dinov2-small"), "pixel_values", (1, 3, 224, 224), {0: "batch"}, path)


def resnet(path: Path) -> None:
    net = load("ResNetForImageClassification", "microsoft/resnet-50")
    export_one_input(net, "pixel_values", (1, 3, 224, 224), {0: "batch", 2: "height", 3: "width"}, path)


MODELS: dict[str, Callable[[Path], None]] = {
    "kokoro": partial(download, "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    "t5-encoder": t5_encoder,
    "dinov2-small": dinov2,
    "resnet-50": resnet,
}


def cpu_seconds(process: subprocess.Popen) -> float:
    """Waits for the process. Wine's own server is no descendant of it, and is not counted."""
    import psutil

    from npudoctor.supervisor.linux_keeper import descendants

    used = {}
    while process.poll() is None:
        for pid in (process.pid, *descendants(process.pid)):
            with contextlib.suppress(psutil.Error):
                member = psutil.Process(pid)
                used[member] = sum(member.cpu_times()[:2])
        time.sleep(0.5)
    return sum(used.values())


def row(name: str, folder: Path) -> str:
    import psutil

    shutil.rmtree(out := folder / name, ignore_errors=True)
    out.mkdir()
    fix = ["fix", f"../{name}.onnx", "-o", "fixed.onnx", "--out", "report", "--target", "lunar-lake", "--no-cache"]
    start = time.monotonic()
    with (out / "log.txt").open("wb") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        process = subprocess.Popen([*NPUDOCTOR, *fix], cwd=out, **streams)
        cpu = cpu_seconds(process)
    seconds, load = time.monotonic() - start, psutil.getloadavg()[0]
    cells = [name, process.returncode, *outcome(out / "report" / "report.json"), f"{seconds:.0f}", f"{cpu:.0f}"]
    return f"| {' | '.join(map(str, cells))} | {load:.1f} |"


def outcome(path: Path) -> tuple[str, str]:
    """The remedy for each fault, and what was verified."""
    if not path.exists():
        return "", "no report"
    report = json.loads(path.read_bytes())
    remedies = "; ".join(fault.get("remedy") or "none" for fault in report.get("faults", []))
    best = next((found for found in report.get("workarounds", []) if found.get("verified")), None)
    if not (best and report.get("fixed")):
        return remedies, "nothing"
    share = f", {best['share']:.0%} on the NPU" if best["share"] else ""
    sizes = "; ".join(f"{one['name']} {one['least']}..{one['most'] or ''}" for one in best["served"])
    return remedies, f"{max(1, len(best['parts']))} parts{share}: {sizes}"


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--fetch-only", action="store_true")
    arguments = parser.parse_intermixed_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.models:
        if not (path := arguments.folder / f"{name}.onnx").exists():
            MODELS[name](path)
    if not arguments.fetch_only:
        print("| Model | Exit code | Remedies | Verified | Seconds | CPU seconds | Load |\n" + "|---" * 7 + "|")
        for name in arguments.models:
            print(row(name, arguments.folder), flush=True)


if __name__ == "__main__":
    main()
