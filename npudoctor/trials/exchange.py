"""What goes to a probe and what comes back, as probes/probe.py defines it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from npudoctor.files import whole
from npudoctor.graph.arrays import Feed
from npudoctor.parser_lock import PARSER_LOCK
from npudoctor.trials.order import Order


class Exchange:
    def __init__(self, order: Order, folder: Path, number: int) -> None:
        self._plan, self._folder = order, folder
        self._inputs, self._outputs = folder / f"inputs-{number}.npz", folder / f"outputs-{number}.npz"

    def request(self) -> dict[str, Any]:
        order = self._plan
        request = order.target.toolchain.request(order.target, str(self._folder / "cache"))
        if order.graph:
            request |= {
                "model": str(order.graph.path),
                "timing": order.timing,
                "profile": order.profiles,
                **order.extra,
            }
        if order.loader:
            request["loader"] = {"script": str(order.loader.script), "cpu_only": order.loader.cpu_only}
        if order.feeds:
            request |= {"inputs": str(self._inputs), "outputs": str(self._outputs)}
            save_feeds(self._inputs, order.feeds)
        return request

    def outputs(self) -> list[Feed]:
        outputs: list[Feed] = [{} for _ in self._plan.feeds]
        with PARSER_LOCK, np.load(self._outputs) as stored:
            for key in stored.files:
                feed, name = key.split("/", 1)
                outputs[int(feed)][name] = stored[key]
        return outputs

    def clear(self) -> None:
        for file in (self._inputs, self._outputs):
            file.unlink(missing_ok=True)


def save_feeds(path: Path, feeds: Iterable[Feed]) -> None:
    arrays: dict[str, Any] = {f"{n}/{name}": array for n, feed in enumerate(feeds) for name, array in feed.items()}
    with whole(path) as partial, partial.open("wb") as file:
        np.savez(file, **arrays)
