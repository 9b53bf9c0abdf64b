"""The remedies that serve a range of sizes with a few static parts."""

from dataclasses import dataclass, replace
from typing import Any

from npudoctor.core.remedies import FixShapes, Fold, Remedy
from npudoctor.core.setups import Chain, Edit, Part, Plan, Setup, Workshop
from npudoctor.graph.store import Store
from npudoctor.serving.pruning import without_size
from npudoctor.serving.service import Service, numbered


@dataclass(frozen=True)
class Serve(FixShapes):
    """Static shapes at a few sizes, and a loader that pads each call to one of them."""

    @property
    def settings(self) -> dict[str, Any]:
        return {}

    @property
    def described(self) -> str:
        return self.name

    def apply(self, setup: Setup) -> Setup:
        return replace(setup, variant=setup.variant.edited(Serving()))


@dataclass(frozen=True)
class Serving(Fold):
    def edit(self, plan: Plan, workshop: Workshop) -> Plan:
        service = numbered(workshop.planner(plan.variant).service())
        served = replace(
            plan, parts=parts_of(service, workshop.store), served=service.served, obstacles=service.obstacles
        )
        if service.is_one_file:
            return served
        return replace(served, chain=Chain(service.program.step, service.feeds, service.whole))


@dataclass(frozen=True)
class DropSize(Remedy, Edit):
    """Leaves out one compiled size. Its calls go to the next larger one or, from the largest, to the CPU."""

    part: str
    changes_graph = True

    @property
    def settings(self) -> dict[str, Any]:
        return {}

    @property
    def name(self) -> str:
        return "leave out one of the compiled sizes"

    @property
    def step(self) -> str:
        return self.name

    def apply(self, setup: Setup) -> Setup:
        return replace(setup, variant=setup.variant.edited(self))

    def edit(self, plan: Plan, workshop: Workshop) -> Plan:
        assert plan.chain
        step, served = without_size(plan.chain.step, plan.served, self.part)
        chain = replace(plan.chain, step=step, whole=None if plan.chain.whole == self.part else plan.chain.whole)
        return replace(plan, parts=[part for part in plan.parts if part.name != self.part], chain=chain, served=served)


def parts_of(service: Service, store: Store) -> list[Part]:
    program = service.program
    return [
        Part(store.save(model), name, "cpu" if name in program.on_cpu else "target")
        for name, model in program.parts.items()
    ]
