"""The object that stands in for the original's session."""

import json
import sys
import threading
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from npudoctor.loader.plan import Array, Arrays, Call, NotServed, Plan, Port
from npudoctor.loader.runtimes import CPU, open_part, open_session
from npudoctor.loader.steps import inputs_of, run_step

_NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "object"}


class Session:
    """Takes the original's feeds and gives its outputs. Any thread may use it."""

    def __init__(self, plan_file: Path, cpu_only: bool = False, cache: bool = True) -> None:
        self._plan: Plan = json.loads(plan_file.read_bytes())
        self._folder = plan_file.parent
        self._target = CPU if cpu_only else self._plan["target"]
        self._cache = plan_file.with_suffix(".cache") if cache and not cpu_only else None
        self._parts = {part["model"]: part for part in self._plan["parts"]}
        self._opened: dict[str, Call] = {}
        self._opening = threading.Lock()
        for name, size in self._plan["weights"].items():
            if (self._folder / name).stat().st_size != size:
                raise RuntimeError(f"{name} has changed, and the other parts read their weights from it. Restore it.")

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Array]:
        """Returns the named outputs, or all of them."""
        known = [port["name"] for port in self._plan["interface"]["outputs"]]
        if unknown := [name for name in output_names or () if name not in known]:
            raise ValueError(f"The model has no output {unknown[0]!r}. Its outputs are {known}.")
        if unknown := [name for name in input_feed if name not in self._inputs]:
            raise ValueError(f"The model has no input {unknown[0]!r}. Its inputs are {list(self._inputs)}.")
        outputs = self._outputs(input_feed)
        return [outputs[name] for name in output_names or known]

    def __call__(self, feed: Mapping[str, Any]) -> Arrays:
        """Returns all outputs by name."""
        return self._outputs(feed)

    def run_parts(self, feed: Arrays) -> Arrays:
        """Returns all outputs by name, and never runs the original. Raises NotServed if no part takes the call."""
        defaults = self._plan["defaults"]
        for port in self._plan["interface"]["optional"]:
            if port["name"] in feed and port["name"] not in defaults:
                raise NotServed(f"the parts hold {port['name']!r} as a constant")
        feed = {name: np.array(held["values"], held["dtype"]) for name, held in defaults.items()} | feed
        values = feed | run_step(self._run_part, self._plan["step"], feed)
        return {port["name"]: values[port["name"]] for port in self._plan["interface"]["outputs"]}

    def get_inputs(self) -> list[Any]:
        return [SimpleNamespace(**port) for port in self._plan["interface"]["inputs"]]

    def get_overridable_initializers(self) -> list[Any]:
        return [SimpleNamespace(**port) for port in self._plan["interface"]["optional"]]

    def get_outputs(self) -> list[Any]:
        return [SimpleNamespace(**port) for port in self._plan["interface"]["outputs"]]

    def get_modelmeta(self) -> Any:
        return SimpleNamespace(**self._plan["interface"]["metadata"])

    def get_providers(self) -> list[str]:
        return list(dict.fromkeys([self._target.get("provider") or "OpenVINOExecutionProvider", CPU["provider"]]))

    def _outputs(self, given: Mapping[str, Any]) -> Arrays:
        if missing := [port["name"] for port in self._plan["interface"]["inputs"] if port["name"] not in given]:
            raise ValueError(f"The feed lacks the inputs {missing}.")
        feed = {name: _as_input(given[name], port) for name, port in self._inputs.items() if name in given}
        try:
            return self.run_parts(feed)
        except NotServed as reason:
            message = f"This call runs the original model on the CPU, since {reason}."
        warnings.warn(message, RuntimeWarning, stacklevel=3)
        names = [port["name"] for port in self._plan["interface"]["outputs"]]
        return dict(zip(names, self._original.run(names, feed), strict=True))

    def _run_part(self, name: str, feed: Arrays) -> Arrays:
        part = self._parts[name]
        inputs = inputs_of(part, feed)
        with self._opening:
            if name not in self._opened:
                where, cache = (CPU, None) if part["runs_on"] == "cpu" else (self._target, self._cache_folder)
                self._opened[name] = open_part(self._folder / name, part["outputs"], where, cache)
        return self._opened[name](inputs)

    @cached_property
    def _inputs(self) -> dict[str, Port]:
        interface = self._plan["interface"]
        return {port["name"]: port for port in (*interface["inputs"], *interface["optional"])}

    @cached_property
    def _original(self) -> Any:
        return open_session(self._folder / self._plan["original"], CPU)

    @cached_property
    def _cache_folder(self) -> Path | None:
        """A program may be installed where it cannot write. Then each start compiles anew."""
        if self._cache is None:
            return None
        try:
            self._cache.mkdir(exist_ok=True)
        except OSError:
            return None
        return self._cache


def _as_input(value: Any, port: Port) -> Any:
    """As in ONNX Runtime, a list becomes an array, and an array of another type is an error."""
    if not port["type"].startswith("tensor("):
        return value
    element = port["type"].removeprefix("tensor(").removesuffix(")")
    dtype = _NUMPY_NAMES.get(element, element)
    if not isinstance(value, np.ndarray | np.generic):
        return np.asarray(value, dtype)
    if element != "string" and value.dtype.name != dtype:
        raise ValueError(f"The input {port['name']!r} is {value.dtype.name}, but the model takes {dtype}.")
    return np.asarray(value)


def load(cpu_only: bool = False, cache: bool = True) -> Session:
    """Returns the session. It compiles each part when a call first needs it.

    With `cpu_only`, the same parts run on the CPU. With `cache`, compiled parts are kept in a folder beside this file.
    """
    return Session(Path(__file__).absolute().with_suffix(".json"), cpu_only, cache)


if __name__ == "__main__":
    files = [argument for argument in sys.argv[1:] if argument != "--cpu-only"]
    if len(files) != 2:
        sys.exit(__doc__)
    results = load("--cpu-only" in sys.argv)(dict(np.load(files[0])))
    np.savez(files[1], **results)  # type: ignore[arg-type]
