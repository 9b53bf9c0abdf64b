"""Everything that can differ between two trials of one model."""

from collections.abc import Mapping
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
OPENVINO_PROVIDER = "OpenVINOExecutionProvider"
CPU_PROVIDER = "CPUExecutionProvider"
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
    def target(self) -> str:
        return f"{platform_name(self.platform)} NPU (offline)" if self.platform else self.device

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """A copy with flat `changes`: fields by name, device properties by their upper-case names."""
        fields = {key: value for key, value in changes.items() if not key.isupper()}
        properties = {**self.properties, **{k: v for k, v in changes.items() if k.isupper()}}
        fields.setdefault("properties", {k: v for k, v in properties.items() if v is not None})
        return msgspec.structs.replace(self, **fields)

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
