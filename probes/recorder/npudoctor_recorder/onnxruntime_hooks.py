"""Sees each way in which a program can call an InferenceSession."""

from __future__ import annotations

import hashlib
import os
import weakref
from pathlib import Path
from types import ModuleType
from typing import Any, Callable

import numpy as np

from .guarding import observe
from .saving import log_of, own_copy

_TYPES = {"float": "float32", "double": "float64", "string": "object"}  # the others are as in numpy
_models: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()  # of each session
_bound: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()  # the inputs of each binding
Afterwards = Callable[[Any], object]


def install(runtime: ModuleType) -> None:
    session, binding = runtime.InferenceSession, runtime.IOBinding
    observe(session, "__init__", _opening)
    observe(session, "run", _running)
    observe(session, "run_async", _running)
    observe(session, "run_with_ort_values", _running_with_values)
    observe(session, "run_with_iobinding", _running_bound)
    observe(binding, "bind_cpu_input", lambda self, name, arr_on_cpu: _bind(self, name, arr_on_cpu))
    observe(binding, "bind_ortvalue_input", lambda self, name, ortvalue: _bind(self, name, ortvalue))
    observe(binding, "bind_input", lambda self, name, *rest, **more: _bind(self, name, None))
    observe(binding, "clear_binding_inputs", lambda self: _bound.get(self, {}).clear())


def _opening(session: Any, path_or_bytes: Any, *rest: Any, **more: Any) -> Afterwards:
    def opened(result: None) -> None:
        if isinstance(path_or_bytes, bytes):
            path = own_copy(f"model-{hashlib.sha256(path_or_bytes).hexdigest()[:8]}.onnx")
            if not path.exists():
                (partial := path.with_suffix(f".{os.getpid()}")).write_bytes(path_or_bytes)
                partial.replace(path)
        else:
            path = Path(path_or_bytes).absolute()
        _models[session] = str(path)
        log_of(str(path))

    return opened


def _running(session: Any, output_names: Any, input_feed: Any, *rest: Any, **more: Any) -> Afterwards | None:
    if session not in _models:
        return None
    feed = {name: _as_array(session, name, value) for name, value in input_feed.items()}
    called = log_of(_models[session]).calling(feed)

    def returned(outputs: Any) -> None:
        names = output_names or [port.name for port in session.get_outputs()]
        if called:
            called({name: _of_value(value) for name, value in zip(names, outputs or ())})

    return returned


def _running_with_values(
    session: Any, output_names: Any, input_dict_ort_values: Any, *rest: Any, **more: Any
) -> Afterwards | None:
    return _running(session, output_names, input_dict_ort_values)


def _running_bound(session: Any, iobinding: Any, *rest: Any, **more: Any) -> Afterwards | None:
    feed = _bound.get(iobinding, {})
    if session in _models and any(value is None for value in feed.values()):
        log_of(_models[session]).skip("its inputs were bound by their address, with bind_input")
        return None
    # An output may be bound to an input's own memory.
    copies = {
        name: np.array(array) if isinstance(array := _of_value(value), np.ndarray) else array
        for name, value in feed.items()
    }
    return _running(session, None, copies)


def _bind(binding: Any, name: str, value: Any) -> None:
    _bound.setdefault(binding, {})[name] = value


def _of_value(value: Any) -> Any:
    return value.numpy() if hasattr(value, "is_tensor") and value.is_tensor() else value


def _as_array(session: Any, name: str, value: Any) -> Any:
    """The runtime takes a plain list too, in the input's own type."""
    if isinstance(value, list):
        for port in (*session.get_inputs(), *session.get_overridable_initializers()):
            if port.name == name and port.type.startswith("tensor("):
                word = port.type[len("tensor(") : -1]
                return np.array(value, _TYPES.get(word, word))
    return _of_value(value)
