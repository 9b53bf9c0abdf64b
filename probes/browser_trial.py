"""What a page is given for one trial, and what its answers mean. browser_session.mjs is the other side."""

import math
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from browser_model import model_and_weights, nodes_of
from browser_npm import PACKAGE, FetchError, Registry
from browser_server import Content, whole
from channel import Unavailable

HERE = Path(__file__).absolute().parent
_PROVIDER_OPTIONS = ("preferredLayout", "validationMode", "forceCpuNodeNames")
_NO_MEMORY = re.compile(
    r"bad_alloc|failed to allocate a buffer of size|Array buffer allocation failed|Cannot enlarge memory"
    r"|could not allocate memory|Aborted\(OOM\)|SafeIntOnOverflow|WebAssembly\.Memory\(\)",
    re.IGNORECASE,
)
_NEEDS_FP16 = re.compile(r"requires f16|'f16' type used without|extension 'f16' is not allowed")
_PLACED_ON = re.compile(r"(All nodes|Node\(s\)) placed on \[(\w+)\]\. Number of nodes: (\d+)")
_ADDED_CAST = "InsertedPrecisionFreeCast"  # ONNX Runtime's own, around a node in FP16 that the CPU runs
_REASONS = {
    r"kernel not found in registries for Op type: \S+ node name: (.*)": "WebGPU has no kernel for it, or for its types",
    r"Force CPU execution for node: (.*)": "forceCpuNodeNames names it",
    r"Force fallback to CPU execution for node: (.*) because": "ONNX Runtime keeps shape arithmetic on the CPU",
}


def release_folder(release: str) -> Path:
    """npudoctor names a folder in its cache. A bundle keeps its own, and downloads it once."""
    folder = Path(os.getenv("NPUDOCTOR_WEB_RELEASE") or HERE.parent / f"{PACKAGE}-{release}")
    if not folder.is_dir():
        print(f"Downloading {PACKAGE} {release} from your npm registry", flush=True)
        try:
            Registry().fetch(release, folder)
        except (FetchError, OSError) as error:
            raise Unavailable(str(error)) from None
    return folder


class Trial:
    def __init__(self, request: dict[str, Any], release: Path) -> None:
        self._model, options = Path(request["model"]), request["properties"]
        self._is_timed = (request.get("timing") or {}).get("as_deployed")
        self.uses_gpu = request["device"] != "CPU"
        script, *loaded = _runtime_files(release, self.uses_gpu, options.get("kernels") == "native")
        model, weights = model_and_weights(self._model)
        self.files: dict[str, Content] = {
            **{file.name: whole(file) for file in (script, *loaded)},
            "model.onnx": model,
            **{f"weights-{number}": content for number, content in enumerate(weights.values())},
        }
        self.for_page = {
            "script": script.name,
            "usesGpu": self.uses_gpu,
            "options": self._session_options(options, list(weights)),
        }
        if "numThreads" in options:
            self.for_page["numThreads"] = int(options["numThreads"])
        if "powerPreference" in options:
            self.for_page["powerPreference"] = options["powerPreference"]

    def _session_options(self, options: dict[str, str], weight_files: list[str]) -> dict[str, Any]:
        # Only with full validation does the error of a bad shader name the right node.
        provider = {"name": "webgpu", "validationMode": "basic" if self._is_timed else "full"} | {
            key: options[key] for key in _PROVIDER_OPTIONS if key in options
        }
        disabled = options.get("disable_specified_optimizers", "").replace(",", ";")
        return {
            "executionProviders": [provider if self.uses_gpu else "wasm"],
            "externalData": [{"path": name, "data": f"weights-{number}"} for number, name in enumerate(weight_files)],
            "graphOptimizationLevel": options.get("graphOptimizationLevel", "all"),
            "extra": {"optimization": {"disable_specified_optimizers": disabled}} if disabled else {},
            "logSeverityLevel": 0 if self.uses_gpu else 2,
        }

    def placement(self, log: list[str]) -> dict[str, Any]:
        """Returns the nodes on the CPU and the number on the GPU, or nothing if the verbose log does not tell."""
        lines = [line.partition("VerifyEachNodeIsAssignedToAnEp]")[2].strip() for line in log]
        if not any(map(_PLACED_ON.match, lines)):
            return {}
        on_cpu, on_target, is_cpu = list[tuple[str, str]](), 0, False
        for line in lines:
            if heading := _PLACED_ON.match(line):
                is_cpu = heading[2] == "CPUExecutionProvider"
                on_target += 0 if is_cpu else int(heading[3])
                if is_cpu and heading[1] == "All nodes":  # then it lists none
                    on_cpu = [node for node in nodes_of(self._model) if node[1] != "Constant"]
            elif node := re.fullmatch(r"(\S+) \((.*)\)", line):
                if node[1].startswith("Memcpy"):
                    on_target -= not is_cpu
                elif is_cpu and not node[2].startswith(_ADDED_CAST):
                    on_cpu.append((node[2], node[1]))
        text = "\n".join(log)
        reasons = {name: reason for pattern, reason in _REASONS.items() for name in re.findall(pattern, text) if name}
        return {"on_cpu": [[name, op, reasons.get(name, "")] for name, op in on_cpu], "on_target": on_target}


def _runtime_files(release: Path, uses_gpu: bool, is_native: bool) -> list[Path]:
    """Returns the script to import, and what it loads. Which script has which kernels changed between releases."""
    for script in (release / "ort.min.mjs", release / "ort.webgpu.min.mjs"):
        found = re.search(rb"ort-wasm-simd-threaded(\.\w+)?\.mjs", script.read_bytes())
        if found and (not uses_gpu or found[1] == (b".asyncify" if is_native else b".jsep")):
            loader = release / found[0].decode()
            return [script, loader, loader.with_suffix(".wasm")]
    kernels = "native" if is_native else "JSEP"
    raise Unavailable(f"{release.name} has no {kernels} kernels for WebGPU. Choose another release.")


def packed(feed: dict[str, Any], address: str) -> tuple[dict[str, Any], Content]:
    """Returns the list of the tensors, and the body that holds their numbers."""
    tensors: list[dict[str, Any]] = []
    body, start = [], 0
    for name, array in feed.items():
        tensor: dict[str, Any] = {"name": name, "dims": array.shape}
        if array.dtype.kind == "U":
            tensors.append(tensor | {"type": "string", "strings": array.ravel().tolist()})
        elif array.dtype.kind in "fiub":
            tensors.append(tensor | {"type": array.dtype.name, "start": start, "end": start + array.nbytes})
            body.append(array.tobytes())
            start += array.nbytes
        else:
            raise TypeError(f"ONNX Runtime Web has no tensor for the type of the input {name!r}.")
    return {"address": address, "tensors": tensors}, body


def unpacked(tensors: list[dict[str, Any]], body: bytes) -> dict[str, Any]:
    arrays, start = {}, 0
    for tensor in tensors:
        array = np.frombuffer(body, tensor["type"], math.prod(tensor["dims"]), start)
        arrays[tensor["name"]], start = array.reshape(tensor["dims"]), start + array.nbytes
    return arrays


def require_adapter(about: dict[str, Any]) -> None:
    if "adapter" not in about:
        raise Unavailable(
            f"{about['browser']} offers no WebGPU adapter here. Update it and the graphics driver; "
            "chrome://gpu says what is wrong."
        )


def as_exception(failure: dict[str, str], about: dict[str, Any]) -> Exception:
    """Returns a page's failure in one line, worded so that the supervisor can tell its kind."""
    kind, text = failure["kind"], failure["text"]
    line = text.strip().partition("\n")[0]
    if "no available backend found" in text:
        return Unavailable(f"ONNX Runtime Web does not start in {about['browser']}: {line}")
    if kind == "lost":
        return RuntimeError(f"The GPU device was lost: {line}")
    if _NEEDS_FP16.search(text) and not about["adapter"]["fp16"]:
        return RuntimeError("The adapter lacks FP16 (the WebGPU feature shader-f16), which this model needs.")
    if kind == "GPUOutOfMemoryError":
        return MemoryError(f"The GPU's memory ran out: {line}")
    if kind.startswith("GPU"):
        return RuntimeError(f"An uncaught WebGPU {kind[3:-5].lower()} error was raised: {line}")
    if _NO_MEMORY.search(text):
        return MemoryError(f"The page ran out of memory, of which WebAssembly can have at most 4 GB: {line}")
    if kind == "number":
        return RuntimeError(f"ONNX Runtime Web threw only the address of its error: {line}")
    return RuntimeError(line)
