"""Runs the loader that `fix` wrote, as a user's program would. A call that it would give to the original fails."""

import runpy
from typing import Any

from channel import send


class Session:
    def __init__(self, request: dict[str, Any]) -> None:
        script = runpy.run_path(request["loader"]["script"])
        self.not_served = script["NotServed"]
        self._session = script["load"](cpu_only=request["loader"]["cpu_only"], cache=False)

    def load(self) -> None:
        send(stage="load")

    def run(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """Gives nothing for a call that no part takes."""
        try:
            outputs: dict[str, Any] = self._session.run_parts(inputs)
        except self.not_served:
            return {}
        return outputs
