"""real_models.py FOLDER [--fetch-only] [MODEL]...: `npudoctor fix` for Lunar Lake on real models, as a table.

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
from dataclasses import dataclass, field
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


def export_text(net, path: Path, **options) -> None:
    import torch

    inputs = {name: torch.ones(2, 8, dtype=torch.int64) for name in ("input_ids", "attention_mask")}
    open_axes = {name: {0: "batch_size", 1: "sequence_length"} for name in inputs}
    export(net, lambda ids, mask: net(ids, attention_mask=mask, **options)[0], inputs, ["output"], open_axes, path)


def distilgpt2(path: Path) -> None:
    export_text(load("GPT2LMHeadModel", "distilbert/distilgpt2"), path, use_cache=False)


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


def whisper_encoder(path: Path) -> None:
    net = load("WhisperModel", "openai/whisper-tiny").encoder
    export_one_input(net, "input_features", (1, 80, 3000), {0: "batch_size"}, path)


def whisper_decoder(path: Path) -> None:
    """One step of decoding, with the keys and values of the earlier steps and of the encoder as inputs."""
    import torch

    net = load("WhisperForConditionalGeneration", "openai/whisper-tiny")
    layers, kinds = range(net.config.decoder_layers), ("key", "value")
    inputs, open_axes = {"input_ids": torch.ones(2, 1, dtype=torch.int64)}, {"input_ids": {0: "batch_size"}}
    for layer in layers:
        for side, dimension, length in ("decoder", "past_sequence_length", 5), ("encoder", "encoder_length", 1500):
            for kind in kinds:
                name = f"past_key_values.{layer}.{side}.{kind}"
                inputs[name], open_axes[name] = torch.randn(2, 6, length, 64), {0: "batch_size", 2: dimension}

    def step(ids, *cache):
        past = tuple(cache[4 * layer : 4 * layer + 4] for layer in layers)
        unread = torch.zeros(2, 1500, 384)  # the cache holds what the encoder gave
        result = net.model.decoder(ids, encoder_hidden_states=unread, past_key_values=past, use_cache=True)
        return net.proj_out(result[0]), *(present for layer in result.past_key_values for present in layer[:2])

    outputs = ["logits", *(f"present.{layer}.decoder.{kind}" for layer in layers for kind in kinds)]
    export(net, step, inputs, outputs, open_axes, path)


@dataclass(frozen=True)
class RealModel:
    write: Callable[[Path], None]
    dims: dict[str, int] = field(default_factory=dict)


MINILM = "Xenova/all-MiniLM-L6-v2"
PIPER = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
MODELS = {
    "minilm": RealModel(partial(download, MINILM, "onnx/model.onnx")),
    "minilm-quantized": RealModel(partial(download, MINILM, "onnx/model_quantized.onnx")),
    "whisper-decoder": RealModel(whisper_decoder, {"past_sequence_length": 16, "encoder_length": 1500}),
    "piper": RealModel(partial(download, "rhasspy/piper-voices", PIPER)),
    "kokoro": RealModel(partial(download, "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")),
    "whisper-encoder": RealModel(whisper_encoder),
    "distilgpt2": RealModel(distilgpt2),
    "t5-encoder": RealModel(t5_encoder),
    "dinov2-small": RealModel(dinov2),
    "resnet-50": RealModel(resnet),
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
    dims = [word for dimension, size in MODELS[name].dims.items() for word in ("--dim", f"{dimension}={size}")]
    fix = ["fix", f"../{name}.onnx", "-o", "fixed.onnx", "--out", "report", "--target", "lunar-lake", *dims]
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
    if best and best.get("parts"):
        return remedies, f"{len(best['parts'])} parts, {best['share']:.0%} on the NPU"
    return remedies, "one file" if report.get("fixed") else "nothing"


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--fetch-only", action="store_true")
    arguments = parser.parse_intermixed_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.models:
        if not (path := arguments.folder / f"{name}.onnx").exists():
            MODELS[name].write(path)
    if not arguments.fetch_only:
        print("| Model | Exit code | Remedies | Verified | Seconds | CPU seconds | Load |\n" + "|---" * 7 + "|")
        for name in arguments.models:
            print(row(name, arguments.folder), flush=True)


if __name__ == "__main__":
    main()
