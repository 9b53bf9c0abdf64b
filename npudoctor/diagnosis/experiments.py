"""The settings to try after a failure. Adding one is adding a row."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import onnx

from npudoctor.diagnosis.findings import Route
from npudoctor.models import shapes
from npudoctor.models.katago.net import Net
from npudoctor.settings import CPU_PROVIDER, GRAPH_FIELDS, PLATFORMS, Settings, platform_name
from npudoctor.trials.trial import Trial

LARGEST_STACK_MB = 256
_GENERATIONS = ("3720", "4000", "5010")
_PARAMS = "NPU_COMPILATION_MODE_PARAMS"

Changes = dict[str, Any]


@dataclass(frozen=True)
class Situation:
    settings: Settings
    failure: Trial
    net: Net | None  # None for an ONNX file
    graph: onnx.GraphProto
    other_runtime_at_hand: bool  # with no download that the user did not ask for
    own_shapes: dict[str, tuple[int, ...]]  # of the user's own inputs


@dataclass(frozen=True)
class Candidate:
    name: str
    changes: Changes
    route: Route | None  # how a user would apply it; None if it only helps to explain
    is_pair: bool = False

    @property
    def changes_graph(self) -> bool:
        return any(key in GRAPH_FIELDS for key in self.changes)


Need = Callable[[Situation], str | None]  # gives the reason to skip


@dataclass(frozen=True)
class Row:
    name: str
    route: Route | None
    needs: list[Need]
    variants: Callable[[Situation], dict[str, Changes]]


def _need(holds: Callable[[Situation], object], otherwise: str) -> Need:
    return lambda situation: None if holds(situation) else otherwise


def _batch(s: Situation) -> int | None:
    return s.settings.batch if isinstance(s.settings.batch, int) else None if shapes.has_open_batch(s.graph) else 1


KATAGO = _need(lambda s: s.net, "only a KataGo net has this setting")
OPENVINO = _need(lambda s: s.settings.uses_openvino, "it is a property of OpenVINO, which this provider does not use")
NPU = _need(
    lambda s: s.settings.device.startswith("NPU") and s.settings.uses_openvino, "it is a setting of Intel's NPU"
)
OPEN = _need(lambda s: not s.net and shapes.open_dimensions(s.graph), "the model has no dynamic dimension")


def _property(key: str, *values: str) -> Callable[[Situation], dict[str, Changes]]:
    return lambda s: {f"{key}={v}": {key: v} for v in values if s.settings.properties.get(key) != v}


def _flip(field: str, when_on: str, when_off: str) -> Callable[[Situation], dict[str, Changes]]:
    return lambda s: {when_off: {field: False}} if getattr(s.settings, field) else {when_on: {field: True}}


def _static(s: Situation) -> dict[str, Changes]:
    return {"static shapes": {"shapes": shapes.concrete_shapes(s.graph, s.settings) | s.own_shapes}}


def _each_left_open(s: Situation) -> dict[str, Changes]:
    sizes, variants = shapes.concrete_shapes(s.graph, s.settings) | s.own_shapes, {}
    for symbol, places in shapes.open_dimensions(s.graph).items():
        left = {name: tuple(0 if (name, i) in places else n for i, n in enumerate(sizes[name])) for name in sizes}
        variants[f"only {symbol} dynamic"] = {"shapes": left}
    return variants


def _tiles(s: Situation) -> dict[str, Changes]:
    single = s.failure.info.get("NPU_MAX_TILES") == "1" or s.settings.platform == PLATFORMS["wildcat-lake"]
    return _property("NPU_TILES", *(["1"] if single else ["1", "2"]))(s)


def _each_unset(s: Situation) -> dict[str, Changes]:
    return {f"without {key}": {key: None} for key in s.settings.properties}


def _compiler(s: Situation) -> dict[str, Changes]:
    key = "NPU_COMPILER_TYPE"
    used = s.settings.properties.get(key) or s.failure.info.get(key)
    # A compile that fails does not say which compiler the default was, so on a device both are tried.
    used = used or ("PLUGIN" if s.settings.offline else None)
    return _property(key, *(kind for kind in ("DRIVER", "PLUGIN") if kind != used))(s)


def _precision(s: Situation) -> dict[str, Changes]:
    if s.settings.device.startswith("NPU"):  # it has no FP32
        return _property("EXECUTION_MODE_HINT", "ACCURACY")(s)
    return _property("INFERENCE_PRECISION_HINT", "f32")(s)


def _other_runtime(s: Situation) -> dict[str, Changes]:
    return {f"runtime {other_runtime(s.settings).runtime}": {"runtime": other_runtime(s.settings).runtime}}


def other_runtime(settings: Settings) -> Settings:
    return settings.changed({"runtime": "onnxruntime" if settings.runtime == "openvino" else "openvino"})


def _generations(s: Situation) -> dict[str, Changes]:
    return {
        f"{platform_name(code)}, offline": {"platform": code} for code in _GENERATIONS if code != s.settings.platform
    }


def _devices(s: Situation) -> dict[str, Changes]:
    plain: Changes = {"platform": None, "properties": {}}
    # KataGo refuses OpenVINO's CPU device, and has ONNX Runtime's own in its place.
    own_cpu = {"runtime": "onnxruntime", "provider": CPU_PROVIDER, "openvino": None}
    gpu, cpu = plain | {"device": "GPU"}, plain | {"device": "CPU"}
    if s.settings.device == "CPU":
        return {"ONNX Runtime's own CPU provider": cpu | own_cpu} if s.settings.provider != CPU_PROVIDER else {}
    on_cpu = {"the CPU": cpu | own_cpu if s.net or not s.settings.uses_openvino else cpu}
    return ({"the GPU": gpu} if s.settings.device.startswith("NPU") and s.settings.uses_openvino else {}) | on_cpu


TABLE = [
    Row("mask", "config", [KATAGO], _flip("masked", "masked graph", "mask-free graph")),
    Row(
        "batch 1",
        "config",
        [_need(lambda s: _batch(s) != 1, "the batch is 1 already")],
        lambda s: {"batch 1": {"batch": 1}},
    ),
    Row(
        "dynamic batch",
        None,
        [KATAGO, _need(_batch, "the batch is dynamic already")],
        lambda s: {"dynamic batch": {"batch": "dynamic"}},
    ),
    Row("static shapes", "setting", [OPEN], _static),
    Row("each dynamic dimension", None, [OPEN], _each_left_open),
    Row(
        "scale8",
        "config",
        [KATAGO, _need(lambda s: s.net and s.net.takes_scale8, "KataGo does not scale this kind of net")],
        _flip("scale8", "scale8 on", "scale8 off"),
    ),
    Row(
        "layout",
        "config",
        [KATAGO, _need(lambda s: s.net and s.net.is_transformer, "only a transformer's layout can change")],
        _flip("nhwc", "NHWC", "NCHW"),
    ),
    Row(
        "board size",
        None,
        [KATAGO],
        lambda s: {f"{n}x{n} board": {"board": (n, n)} for n in (9, 19) if s.settings.board != (n, n)},
    ),
    Row("tiles", "property", [NPU], _tiles),
    Row("your own properties", "property", [_need(lambda s: s.settings.properties, "none was set")], _each_unset),
    Row("compiler type", "property", [NPU], _compiler),
    Row("optimization level", "property", [NPU], _property(_PARAMS, "optimization-level=0", "optimization-level=2")),
    Row("performance hint", "property", [OPENVINO], _property("PERFORMANCE_HINT", "THROUGHPUT")),
    Row("compiler threads", "property", [NPU], _property("COMPILATION_NUM_THREADS", "1")),
    Row("precision", "property", [OPENVINO], _precision),
    Row(
        "cache",
        "config",
        [_need(lambda s: s.settings.cache, "every cache was bypassed already")],
        _flip("cache", "cache on", "cache off"),
    ),
    Row(
        "stack size",
        "setting",
        [
            _need(lambda s: s.failure.verdict == "crash", "the failure is not a crash"),
            _need(lambda s: (s.settings.stack_mb or 0) < LARGEST_STACK_MB, "the stack is that large already"),
        ],
        lambda s: {f"{LARGEST_STACK_MB} MB stack": {"stack_mb": LARGEST_STACK_MB}},
    ),
    Row(
        "other runtime",
        "setting",
        [OPENVINO, _need(lambda s: s.other_runtime_at_hand, "it needs a download, which --try-versions allows")],
        _other_runtime,
    ),
    Row(
        "other NPU generations",
        None,
        [NPU, _need(lambda s: s.failure.stage in ("read", "compile"), "offline, only a compile can be tested")],
        _generations,
    ),
    Row("other devices", "device", [], _devices),
]


def candidates(situation: Situation) -> Iterator[Candidate | tuple[str, str]]:
    """Each thing to try or, for a row that cannot apply, its name and the reason."""
    for row in TABLE:
        if reason := next(filter(None, (need(situation) for need in row.needs)), None):
            yield row.name, reason
        else:
            route = "setting" if row.route == "config" and not situation.net else row.route
            yield from (Candidate(name, changes, route) for name, changes in row.variants(situation).items())
