"""Everything that can differ between two trials of one model."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import msgspec

from npudoctor.errors import InputError

PLATFORMS = {
    "meteor-lake": "3720",
    "arrow-lake": "3720",
    "lunar-lake": "4000",
    "panther-lake": "5010",
    "wildcat-lake": "5020",
    "nova-lake": "6010",
}
DEFAULT_MODEL = "katago:b4c32"
OPENVINO_PROVIDER = "OpenVINOExecutionProvider"
CPU_PROVIDER = "CPUExecutionProvider"
KATAGO_PROVIDERS = {  # by their names in its config, but for OpenVINO's
    "cpu": CPU_PROVIDER,
    "cuda": "CUDAExecutionProvider",
    "tensorrt": "TensorrtExecutionProvider",
    "migraphx": "MIGraphXExecutionProvider",
    "directml": "DmlExecutionProvider",
    "coreml": "CoreMLExecutionProvider",
}
_PROVIDER_DEVICES = {CPU_PROVIDER: "CPU", "QNNExecutionProvider": "NPU", "VitisAIExecutionProvider": "NPU"}
MAX_BOARD, MAX_BATCH = 64, 4096
GRAPH_FIELDS = ("board", "masked", "scale8", "nhwc", "blocks", "batch", "shapes")

Runtime = Literal["openvino", "onnxruntime"]
Batch = int | Literal["dynamic"]


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """Where a model runs, and which graph is built from it. The defaults are `katago gtp`'s."""

    device: str = "NPU"
    platform: str | None = None  # compile offline for this NPU
    runtime: Runtime = "openvino"
    provider: str | None = None  # for ONNX Runtime; None: the OpenVINO provider
    openvino: str | None = None  # None: the installed release
    onnxruntime: str | None = None  # None: the installed release
    provider_wheel: str | None = None  # "name==version"; None: the one built on `openvino`
    properties: dict[str, str] = {}
    stack_mb: int | None = None
    cache: bool = False

    board: tuple[int, int] = (19, 19)  # width, height
    masked: bool = False
    scale8: bool = True
    nhwc: bool = True
    blocks: int | None = None
    batch: Batch | None = None  # None: 1 for a KataGo net, as given for an ONNX file
    shapes: dict[str, tuple[int, ...]] = {}

    @property
    def offline(self) -> bool:
        return self.platform is not None

    @property
    def uses_hardware(self) -> bool:
        """Whether a trial occupies an accelerator, which a bad one can leave in need of a reset."""
        return not self.offline and self.device != "CPU"

    @property
    def uses_openvino(self) -> bool:
        return self.runtime == "openvino" or self.provider in (None, OPENVINO_PROVIDER)

    @property
    def target(self) -> str:
        if self.provider and not self.uses_openvino and self.provider != CPU_PROVIDER:
            return self.provider  # it chooses its own device
        return f"{platform_name(self.platform)} NPU (offline)" if self.platform else self.device

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """A copy with flat `changes`: fields by name, device properties by their own names."""
        fields = {key: value for key, value in changes.items() if key in self.__struct_fields__}
        properties = {**self.properties, **{k: v for k, v in changes.items() if k not in fields}}
        fields.setdefault("properties", {k: v for k, v in properties.items() if v is not None})
        return msgspec.structs.replace(self, **fields)

    def checked(self) -> Self:
        """With names in their usual spelling. Raises InputError for what cannot be meant."""
        device = self.device.upper()
        sizes = [size for shape in self.shapes.values() for size in shape]
        rules = {
            f"Unknown device {device!r}. Use NPU, GPU or CPU.": re.fullmatch(r"(NPU|GPU|CPU)(\.[0-9]+)?", device),
            "--platform compiles for an NPU. Leave out it, or --device.": not self.offline or device == "NPU",
            f"A board's side must be from 2 to {MAX_BOARD}.": all(2 <= side <= MAX_BOARD for side in self.board),
            f"The batch must be from 1 to {MAX_BATCH}.": not isinstance(self.batch, int) or 0 < self.batch <= MAX_BATCH,
            "The blocks and each size of a shape must be 1 or more.": min(
                [*sizes, 1 if self.blocks is None else self.blocks]
            )
            > 0,
            "--provider is for ONNX Runtime. Add --runtime onnxruntime.": not self.provider
            or self.runtime == "onnxruntime",
            "Only OpenVINO's provider compiles offline.": not self.offline
            or self.provider in (None, OPENVINO_PROVIDER),
            "CPUExecutionProvider runs on the CPU. Add --device CPU.": self.provider != CPU_PROVIDER or device == "CPU",
            "Write --provider-wheel like onnxruntime-ep-openvino==1.6.1.": not self.provider_wheel
            or re.fullmatch(r"onnxruntime-(ep-)?openvino==[0-9.]+", self.provider_wheel),
        }
        if broken := [message for message, holds in rules.items() if not holds]:
            raise InputError(broken[0])
        releases = {name: release_name(text) for name in ("openvino", "onnxruntime") if (text := getattr(self, name))}
        return self.changed({"device": device, "platform": self.platform and platform_code(self.platform), **releases})

    def request(self, cache_folder: str) -> dict[str, Any]:
        """The part of a probe's request that says where to run."""
        request = {name: getattr(self, name) for name in ("device", "platform", "provider", "properties")}
        return request | {"cache": cache_folder if self.cache else None}

    def flat(self) -> dict[str, Any]:
        fields: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        properties: dict[str, str] = fields.pop("properties")
        return fields | properties

    def without_graph(self) -> Self:
        """Only what the runtime sees beside the graph."""
        return self.changed({name: getattr(Settings(), name) for name in GRAPH_FIELDS})

    def on_cpu_reference(self) -> "Settings":
        """ONNX Runtime's own CPU kernels: FP32, and no code shared with OpenVINO."""
        graph = {name: getattr(self, name) for name in GRAPH_FIELDS}
        return Settings(device="CPU", runtime="onnxruntime", provider=CPU_PROVIDER, **graph)


@dataclass(frozen=True)
class Options:
    """Limits on a run. None: chosen from the model and the machine."""

    timeout: float | None = None  # seconds for one trial
    budget: float = 1800  # seconds for the whole run
    idle: float | None = None  # seconds for which a child may do nothing
    memory_mb: float | None = None
    max_resets: int = 3
    dumps: bool = True


def device_of(provider: str) -> str:
    """The kind of device that a provider other than OpenVINO's runs on."""
    return _PROVIDER_DEVICES.get(provider, "GPU")


def release_name(text: str) -> str:
    """2026.2 and 2026.2.0 are one release."""
    if not re.fullmatch(r"[0-9]{1,4}(\.[0-9]{1,3}){0,2}", text):
        raise InputError(f"{text!r} is not a release number. Write it like 2026.2.1.")
    return ".".join([*text.split("."), "0", "0"][:3])


def platform_code(name: str) -> str:
    key = name.strip().lower().replace(" ", "-").replace("_", "-")
    if key in PLATFORMS.values():
        return key
    if key not in PLATFORMS:
        known = ", ".join(f"{name} ({code})" for name, code in PLATFORMS.items())
        raise InputError(f"Unknown NPU platform {name!r}. Use one of: {known}.")
    return PLATFORMS[key]


def platform_name(code: str) -> str:
    names = [name.replace("-", " ").title() for name, known in PLATFORMS.items() if known == code]
    return "/".join(names) or code


def describe_changes(changes: Mapping[str, Any]) -> str:
    def spell(value: Any) -> str:
        if isinstance(value, bool):
            return str(value).lower()
        if isinstance(value, Mapping):
            return " ".join(f"{key}:{spell(item)}" for key, item in value.items())
        if isinstance(value, list | tuple):
            return "x".join(map(str, value))
        return "default" if value is None else str(value)

    return ", ".join(f"{key}={spell(value)}" for key, value in changes.items())
