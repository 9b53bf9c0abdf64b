"""Writes the graph that a model's own program would build."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from npudoctor.families.loading import load_model
from npudoctor.graph.formats import format_of
from npudoctor.graph.writer import write_model
from npudoctor.jobs.output_files import guard_output
from npudoctor.progress import Progress
from npudoctor.settings import Settings, setup_of
from npudoctor.text import count


def export(source: str, settings: Settings, path: Path, progress: Progress, configs: Sequence[Path] = ()) -> str:
    """Returns a line about the file."""
    guard_output(path, [Path(source), *configs])
    model = load_model(source, progress)
    graph = model.build(replace(setup_of(settings).variant, batch=settings.batch or "dynamic"))
    guard_output(path, model.files, format_of(graph).suffix)
    size = sum(tensor.nbytes for tensor in graph.graph.initializers.tensors())
    with progress.task(f"Writing {path.name}", size) as advance:
        write_model(graph, path, advance)
    return f"Wrote {path}: {count(len(graph.graph), 'node')}, from {model.description}."
