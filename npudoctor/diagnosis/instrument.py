"""Looks at the values inside a graph, by giving it more outputs. Each is small, so memory stays bounded."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import onnx

from npudoctor.models import graphs
from npudoctor.models.draft import Draft
from npudoctor.models.editing import Editor
from npudoctor.models.feeds import Feed, make_feeds, why_not_fed
from npudoctor.models.store import Graph
from npudoctor.settings import Settings
from npudoctor.trials.lab import Lab
from npudoctor.trials.trial import Plan

Tap = Callable[[Editor, str], str]


def tapped(proto: onnx.ModelProto, names: Sequence[str], taps: Sequence[Tap]) -> tuple[Draft, dict[str, list[str]]]:
    """The graph with each tap of each named value as its outputs, and their names for each value."""
    editor, wanted, outputs = Editor(proto), set(names), dict[str, list[str]]()
    for node in proto.graph.node:
        editor.keep(node)
        for name in filter(wanted.__contains__, node.output):
            outputs[name] = [tap(editor, name) for tap in taps]
    draft = editor.finish()
    graphs.replace_all(
        draft.proto.graph.output, [onnx.ValueInfoProto(name=n) for made in outputs.values() for n in made]
    )
    return draft, outputs


def run_tapped(
    lab: Lab, settings: Settings, feeds: Sequence[Feed], purpose: str, taps: tuple[Draft, dict[str, list[str]]]
) -> list[dict[str, list[np.ndarray]]]:
    """For each feed, each value's taps. Empty if the CPU cannot run the graph."""
    draft, names = taps
    outputs: list[Feed] = []
    plan = Plan(lab.store.save(draft), settings.on_cpu_reference(), purpose, feeds=feeds, literal=True, lasting=False)
    if feeds and names:
        lab.run(replace(plan, judge=lambda _, got: outputs.extend(got)))
    return [
        {name: [feed[tap] for tap in made] for name, made in names.items() if set(made) <= feed.keys()}
        for feed in outputs
    ]


def recorded_values(lab: Lab, graph: Graph, settings: Settings, names: list[str], most: int) -> tuple[Feed, Feed]:
    """The shapes of the named values, and their first `most` elements, from one run on the CPU."""

    def head(editor: Editor, name: str) -> str:
        return editor.slice(editor.op("Reshape", name, editor.integers([-1])), 0, 0, most)

    feeds = [] if why_not_fed(graph.proto.graph, settings) else make_feeds(graph.proto.graph, settings)[:1]
    taps = tapped(graph.proto, names, [lambda editor, name: editor.op("Shape", name), head])
    found = next(iter(run_tapped(lab, settings, feeds, "Recording shapes on the CPU", taps)), {})
    return {name: pair[0] for name, pair in found.items()}, {name: pair[1] for name, pair in found.items()}
