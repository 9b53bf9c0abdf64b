"""Follows a model through OpenVINO's Core, and sees each way in which a program can call it."""

from __future__ import annotations

import os
from pathlib import Path
from types import ModuleType
from typing import Any, Callable, NamedTuple

import numpy as np

from .guarding import observe
from .saving import log_of, own_copy

_SOURCE = "_npudoctor_source"  # an attribute that we add to models, compiled models, requests and queues
Afterwards = Callable[[Any], object]


class Source(NamedTuple):
    model: str
    inputs: list[tuple[str, set[str], Any, Any]]  # each one's name, all its names, its type and its shape


def install(runtime: ModuleType) -> None:
    if not hasattr(runtime, "Core"):  # before 2023.1 it is only in openvino.runtime
        return
    observe(runtime.Core, "read_model", _reading)
    observe(runtime.Core, "compile_model", lambda core, model, *rest, **more: _compiling(runtime, model))
    observe(runtime.CompiledModel, "create_infer_request", lambda compiled: lambda request: _pass_on(compiled, request))
    observe(runtime.AsyncInferQueue, "__init__", lambda queue, model, *rest, **more: lambda _: _pass_on(model, queue))
    for owner, method in (
        (runtime.InferRequest, "infer"),
        (runtime.InferRequest, "start_async"),
        (runtime.AsyncInferQueue, "start_async"),
    ):
        observe(owner, method, _inferring)


def _is_path(model: Any) -> bool:
    return isinstance(model, (str, os.PathLike))


def _name(port: Any) -> str:
    names, own = port.get_names(), port.get_node().get_friendly_name()
    return str(own if own in names or not names else port.get_any_name())


def _source(path: Any, model: Any) -> Source:
    inputs = [
        (_name(port), port.get_names(), port.get_element_type(), port.get_partial_shape()) for port in model.inputs
    ]
    return Source(str(Path(path).absolute()), inputs)


def _pass_on(giver: Any, taker: Any) -> None:
    setattr(taker, _SOURCE, getattr(giver, _SOURCE, None))


def _reading(core: Any, model: Any, *rest: Any, **more: Any) -> Afterwards | None:
    return (lambda read: setattr(read, _SOURCE, _source(model, read))) if _is_path(model) else None


def _compiling(runtime: ModuleType, model: Any) -> Afterwards:
    def compiled(result: Any) -> None:
        read = getattr(model, _SOURCE, None)
        if _is_path(model):
            path = model
        elif read and _fits(_source(read.model, model), read):
            path = read.model
        else:  # made in memory, or given other inputs by a PrePostProcessor
            path = own_copy(f"{Path(read.model).stem if read else 'model'}-{os.urandom(4).hex()}.xml")
            runtime.serialize(model.clone(), str(path), str(path.with_suffix(".bin")))
        setattr(result, _SOURCE, _source(path, result))
        log_of(getattr(result, _SOURCE).model)

    return compiled


def _fits(now: Source, read: Source) -> bool:
    """Whether the file takes what the model takes now."""
    pairs = zip(now.inputs, read.inputs)
    return len(now.inputs) == len(read.inputs) and all(
        one[0] == other[0] and one[2] == other[2] and one[3].compatible(other[3]) for one, other in pairs
    )


def _inferring(request: Any, inputs: Any = None, *rest: Any, **more: Any) -> Afterwards | None:
    source = getattr(request, _SOURCE, None)
    if source is None:
        return None
    given, feed = _by_place(inputs, source), {}
    for place, (name, _, element_type, _) in enumerate(source.inputs):
        if place not in given and not hasattr(request, "get_input_tensor"):
            log_of(source.model).skip("its inputs were set on the requests of an AsyncInferQueue")
            return None
        value = given[place] if place in given else request.get_input_tensor(place)
        is_plain = element_type.get_type_name() not in ("bf16", "string") and element_type.bitwidth >= 8
        data = value.data if hasattr(value, "element_type") else value
        feed[name] = np.array(data, element_type.to_dtype()) if is_plain else None
    called = log_of(source.model).calling(feed)
    return called and (lambda outputs: called({_name(port): array for port, array in (outputs or {}).items()}))


def _by_place(inputs: Any, source: Source) -> dict[int, Any]:
    """A call may give a dict by name, number or port, a list, or the only input."""
    if inputs is None:
        return {}
    if hasattr(inputs, "items"):
        return {_place(key, source): value for key, value in inputs.items()}
    is_list = isinstance(inputs, (list, tuple)) and (
        len(source.inputs) > 1 or (len(inputs) == 1 and hasattr(inputs[0], "shape"))
    )
    return dict(enumerate(inputs)) if is_list else {0: inputs}


def _place(key: Any, source: Source) -> int:
    if isinstance(key, int):
        return key
    name = key if isinstance(key, str) else _name(key)
    return next((place for place, (own, names, _, _) in enumerate(source.inputs) if name == own or name in names), -1)
