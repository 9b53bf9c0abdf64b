"""Turns a model with open dimensions into static parts, and the steps that give each call to them."""

import copy
from collections.abc import Mapping
from dataclasses import replace

import onnx_ir as ir

from npudoctor.graph.defaults import lift_defaults
from npudoctor.graph.queries import copy_of, fed_inputs, optional_inputs
from npudoctor.graph.sizes import Role, roles_of, shapes_for
from npudoctor.loader.plan import Several, Step, When
from npudoctor.numerics.feeds import why_not_fed
from npudoctor.numerics.inputs.fitting import is_plain
from npudoctor.serving.branches import Route, routes_of
from npudoctor.serving.caches import growing_caches
from npudoctor.serving.obstacles import Unservable
from npudoctor.serving.program import Cpu, Program, run_of, with_runs
from npudoctor.serving.routing import Fitted, Router
from npudoctor.serving.sections import at_shapes
from npudoctor.serving.service import Service
from npudoctor.serving.wishes import Wishes


class Planner:
    """Making one finds out which sizes the model runs at, and so refuses what cannot be, before anything is built."""

    def __init__(self, model: ir.Model, wishes: Wishes, cpu: Cpu) -> None:
        """Raises InputError at a size that the graph does not allow, and Unservable if it runs at none."""
        ports = (*fed_inputs(model), *model.graph.outputs)
        if not all(isinstance(port.type, ir.TensorType) and is_plain(port.type.dtype.numpy()) for port in ports):
            raise Unservable("refused")  # no trial could compare a string or a sequence
        if why_not_fed(model, shapes_for(model, {})):
            raise Unservable("refused")
        self._model = model
        lifted = copy_of(model) if optional_inputs(model) else model
        defaults = lift_defaults(lifted)
        has_lengths = any(role is not Role.BATCH for role in roles_of(model).values())
        self._routers: list[tuple[Route, Router]] = []
        refusals = []
        for route in routes_of(lifted, wishes.feeds) if has_lengths else [Route(lifted, {})]:
            try:
                self._routers.append((route, Router(lifted, route, defaults, wishes, cpu)))
            except Unservable as refusal:
                refusals.append(refusal)
        if not self._routers:
            raise refusals[0]
        self._has_defaults = bool(defaults)

    def service(self, wants_whole: bool = True) -> Service:
        """`wants_whole`: whether to have a part that is the whole model at its largest size, where that is of use."""
        fits = [(route, router.fit()) for route, router in self._routers]
        route, fitted = fits[0]
        if not route.values:
            service = Service(fitted.program, fitted.served, fitted.obstacles, None, fitted.feeds)
            return self._with_whole(service, fitted) if wants_whole and not growing_caches(route.model) else service
        programs = [renamed(fitted.program, f"route{index}-") for index, (_, fitted) in enumerate(fits, 1)]
        steps: list[Step] = [
            When(
                kind="when",
                values={name: one.ravel().tolist() for name, one in route.values.items()},
                step=program.step,
            )
            for (route, _), program in zip(fits, programs, strict=True)
        ]
        return Service(
            joined(Several(kind="choice", steps=steps), programs),
            [
                replace(one, when=_spelled(route), is_private=bool(route.private))
                for route, fitted in fits
                for one in fitted.served
            ],
            list(dict.fromkeys(obstacle for _, fitted in fits for obstacle in fitted.obstacles)),
            None,
            [feed for _, fitted in fits for feed in fitted.feeds],
        )

    def _with_whole(self, service: Service, fitted: Fitted) -> Service:
        program = service.program
        largest = list(program.parts)[-1]
        if largest.startswith("size") and not self._has_defaults:
            return replace(service, whole=largest)
        whole = at_shapes(self._model, shapes_for(self._model, fitted.largest))
        step = program.step if self._has_defaults else _tried_first(program.step, "whole")
        return replace(
            service, program=replace(program, step=step, parts={**program.parts, "whole": whole}), whole="whole"
        )


def renamed(program: Program, prefix: str) -> Program:
    step = with_runs(program.step, lambda name: run_of(prefix + name))
    parts = {prefix + name: part for name, part in program.parts.items()}
    return Program(step, parts, frozenset(prefix + name for name in program.on_cpu))


def joined(step: Step, programs: list[Program]) -> Program:
    parts: Mapping[str, ir.Model] = {name: part for program in programs for name, part in program.parts.items()}
    return Program(step, parts, frozenset().union(*(program.on_cpu for program in programs)))


def _tried_first(step: Step, part: str) -> Step:
    """A call or a tile of the very size needs no masks."""
    if step["kind"] == "rows" or step["kind"] == "tiles":
        loop = copy.copy(step)
        loop["step"] = _tried_first(step["step"], part)
        return loop
    return Several(kind="choice", steps=[run_of(part), step])


def _spelled(route: Route) -> str:
    """This goes into the report, and so into the bundle."""
    words = {name: f"{name}={str(value.item()).lower()}" for name, value in route.values.items()}
    return ", ".join((words | {name: f"{name} as in your inputs" for name in route.private}).values())
