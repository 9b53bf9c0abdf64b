"""Writes the loader as one script, and the plan that it follows. No name from the model is in the script itself."""

import ast
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import onnx_ir as ir

from npudoctor import loader
from npudoctor.files import file_digest
from npudoctor.graph.queries import dims, fed_inputs, optional_inputs
from npudoctor.loader.plan import Default, Interface, Part, Plan, Port, Step, Where
from npudoctor.parser_lock import PARSER_LOCK
from npudoctor.serving.program import run_of, with_runs

_MODULES = ("plan", "lengths", "padding", "loops", "steps", "runtimes", "session")  # each needs only earlier ones


def script_text() -> str:
    folder = Path(loader.__file__).parent
    plain: set[str] = set()
    named: dict[str, set[str]] = {}
    bodies = []
    for module in _MODULES:
        source = (folder / f"{module}.py").read_text(encoding="utf-8")
        with PARSER_LOCK:
            tree = ast.parse(source)
        imports = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
        for node in imports:
            if isinstance(node, ast.Import):
                plain.add(ast.unparse(node))
            elif node.module and not node.module.startswith(loader.__name__):
                named.setdefault(node.module, set()).update(map(ast.unparse, node.names))
        about = "\n".join(f"# {line}".rstrip() for line in (ast.get_docstring(tree) or "").splitlines())
        bodies.append(about + "\n\n" + "\n".join(source.splitlines()[imports[-1].end_lineno :]).strip())
    lines = [
        *sorted(plain),
        *(f"from {module} import {', '.join(sorted(names))}" for module, names in sorted(named.items())),
    ]
    return "\n\n\n".join([f'"""{loader.__doc__}"""\n\n' + "\n".join(lines), *bodies]) + "\n"


def part_of(file: str, model: ir.Model, runs_on: Literal["target", "cpu"]) -> Part:
    inputs: dict[str, list[int | None] | None] = {}
    for value in fed_inputs(model):
        shape = dims(value)
        inputs[value.name or ""] = None if shape is None else [one if isinstance(one, int) else None for one in shape]
    return Part(model=file, runs_on=runs_on, inputs=inputs, outputs=[value.name or "" for value in model.graph.outputs])


def plan_for(
    step: Step, parts: Mapping[str, Part], original: ir.Model, file: str, target: Where, weights: Mapping[str, int]
) -> Plan:
    """`parts` are by the names that `step` has for them, and `file` holds the `original`."""
    read = {name for part in parts.values() for name in part["inputs"]}
    tensors = {
        name: original.graph.initializers[name].const_value for name in optional_inputs(original) if name in read
    }
    arrays = {name: tensor.numpy() for name, tensor in tensors.items() if tensor is not None}
    return Plan(
        target=target,
        original=file,
        weights=dict(weights),
        interface=_interface(original),
        defaults={name: Default(dtype=array.dtype.name, values=array.tolist()) for name, array in arrays.items()},
        parts=list(parts.values()),
        step=with_runs(step, lambda name: run_of(parts[name]["model"])),
    )


def write_script(path: Path, plan: Plan) -> None:
    """Writes the script and, beside it, the plan. For people, that also lists the original's inputs and outputs."""
    interface = plan["interface"]
    shapes = {
        port["name"]: [size if isinstance(size, int) else None for size in port["shape"]]
        for port in interface["inputs"]
    }
    summary = {"inputs": shapes, "outputs": [port["name"] for port in interface["outputs"]]}
    path.write_text(script_text(), encoding="utf-8")
    path.with_suffix(".json").write_text(json.dumps(summary | plan, indent=1) + "\n", encoding="utf-8")


def digest_of_loader(script: Path) -> str:
    """Covers the script, its plan and every file that the plan names, wherever their folder is."""
    text = script.with_suffix(".json").read_bytes()
    plan: Plan = json.loads(text)
    digest = hashlib.sha256(script.read_bytes() + text)
    for name in (plan["original"], *plan["weights"], *(part["model"] for part in plan["parts"])):
        digest.update(file_digest(script.parent / name).encode())
    return digest.hexdigest()


def _interface(model: ir.Model) -> Interface:
    optional = optional_inputs(model)
    metadata = {
        "custom_metadata_map": dict(model.metadata_props),
        "description": model.doc_string or "",
        "domain": model.domain or "",
        "graph_description": model.graph.doc_string or "",
        "graph_name": model.graph.name or "",
        "producer_name": model.producer_name or "",
        "version": model.model_version or 0,
    }
    return Interface(
        inputs=list(map(_port, fed_inputs(model))),
        optional=[_port(value) for value in model.graph.inputs if value.name in optional],
        outputs=list(map(_port, model.graph.outputs)),
        metadata=metadata,
    )


def _port(value: ir.Value) -> Port:
    """As ONNX Runtime spells it."""
    spelled = f"tensor({value.dtype.name.lower()})" if value.dtype else ""
    is_sequence = isinstance(value.type, ir.SequenceType)
    return Port(name=value.name or "", type=f"seq({spelled})" if is_sequence else spelled, shape=dims(value) or [])
