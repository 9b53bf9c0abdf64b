"""Keeps a sample of what a program feeds to its models, and changes nothing else about it.

It runs in the user's own environment: on Python 3.8 and later, with the standard library and numpy. It imports
numpy only after the program has imported a runtime, since the program may first want to set numpy's threads.
"""

from __future__ import annotations

import importlib
import os
import sys

DESTINATION = os.environ.get("NPUDOCTOR_RECORD", "")  # read now, as the program may change its environment
_HOOKS = {"onnxruntime": "onnxruntime_hooks", "openvino": "openvino_hooks", "openvino.runtime": "openvino_hooks"}

TYPE_CHECKING = False  # typing would take a tenth of Python's start
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


class _Watcher:
    """Lets the other finders find a runtime, and adds the hooks once it is imported."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _HOOKS:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            _hook_after_loading(spec.loader, name)
        return spec


def _hook_after_loading(loader: Any, name: str) -> None:
    load = loader.exec_module

    def exec_module(module: ModuleType) -> None:
        load(module)
        if module.__name__ == name:
            from .guarding import quietly

            with quietly():
                importlib.import_module(f"{__name__}.{_HOOKS[name]}").install(module)

    loader.exec_module = exec_module


def watch_imports() -> None:
    if DESTINATION:
        sys.meta_path.insert(0, _Watcher())
