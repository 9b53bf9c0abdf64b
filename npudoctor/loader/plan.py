"""What the JSON file holds. A step turns arrays into arrays, and most steps do so through others."""

from collections.abc import Callable
from typing import Any, Literal, TypedDict

import numpy as np

Array = np.ndarray[Any, Any]
Arrays = dict[str, Array]
Call = Callable[[Arrays], Arrays]
Size = int | str  # a number, or the name of a dimension or a length
Sizes = dict[str, int]
Shapes = dict[str, list[Size]]


class NotServed(Exception):
    """No part takes this call. The text says why."""


class Scaled(TypedDict):
    """The length `(of * times + plus) // over`, as after a convolution."""

    kind: Literal["scaled"]
    of: str
    times: int
    plus: int
    over: int


class Joined(TypedDict):
    """The length of axes that were put end to end, or flattened into one. Each keeps its own padding."""

    kind: Literal["sum", "product"]
    of: list[Size]


class Bounds(TypedDict):
    """The sizes from `least` to `most`, in steps of `step`."""

    least: int
    most: int | None
    step: int


class Geometry(TypedDict):
    """How the shapes of inputs and outputs follow from a few dimensions."""

    dims: dict[str, Bounds]
    lengths: dict[str, Scaled | Joined]  # each follows from those before it
    inputs: Shapes
    outputs: Shapes


class Run(TypedDict):
    """Runs one part."""

    kind: Literal["run"]
    part: str


class Several(TypedDict):
    """A chain runs all of its steps in turn, and a choice runs the first that takes the call."""

    kind: Literal["chain", "choice"]
    steps: list["Step"]


class When(TypedDict):
    """Takes only calls with these values, which are constants in its parts."""

    kind: Literal["when"]
    values: dict[str, list[Any]]
    step: "Step"


class Compiled(TypedDict):
    sizes: Sizes
    step: "Step"


class Fact(TypedDict):
    """An input that tells a part about the padding of a shape.

    That is the true shape, the places of the real values along its one axis, a mask of the real values, the same in
    floats, or how many values there are for each real one.
    """

    kind: Literal["shape", "places", "mask", "factor", "dilution"]
    of: list[Size]


class Padded(TypedDict):
    """Pads the inputs to the first compiled size that holds them, and takes the padding off the outputs."""

    kind: Literal["padded"]
    geometry: Geometry
    side: Literal["after", "before"]
    fills: dict[str, float]  # other arrays repeat their nearest real value
    facts: dict[str, Fact]
    prelude: "Step | None"  # works out positions and the like at the true sizes, before anything is padded
    prepared: Shapes  # what it gives to the compiled parts
    compiled: list[Compiled]


class Rows(TypedDict):
    """Runs a batch row by row. Inputs and outputs are listed with the axis that counts the rows."""

    kind: Literal["rows"]
    inputs: dict[str, int]
    outputs: dict[str, int]
    step: "Step"


class Tile(TypedDict):
    size: int
    overlap: int  # how far the model looks to each side


class Tiles(TypedDict):
    """Runs a large input in overlapping tiles."""

    kind: Literal["tiles"]
    geometry: Geometry
    tiles: dict[str, Tile]
    step: "Step"


class Cache(TypedDict):
    """The input that an output continues, along an axis."""

    input: str
    axis: int


class Growth(TypedDict):
    """Appends the new keys and values, which are all that its step gives, to the caller's cache."""

    kind: Literal["growth"]
    caches: dict[str, Cache]
    step: "Step"


class Prompt(TypedDict):
    """Feeds many new tokens to a decoder in chunks. Inputs and outputs are listed with the axis of their tokens."""

    kind: Literal["prompt"]
    chunk: int
    capacity: int
    caches: dict[str, Cache]
    new: dict[str, int]
    past_and_new: dict[str, int]
    outputs: dict[str, int]
    step: "Step"


Step = Run | Several | When | Padded | Rows | Tiles | Growth | Prompt


class Part(TypedDict):
    model: str
    runs_on: Literal["target", "cpu"]
    inputs: dict[str, list[int | None] | None]  # None is any size, or any shape
    outputs: list[str]


class Port(TypedDict):
    """An input or an output of the original."""

    name: str
    type: str
    shape: list[int | str | None]


class Default(TypedDict):
    dtype: str
    values: Any


class Where(TypedDict, total=False):
    """How to open a part on the target."""

    runtime: str
    device: str
    options: dict[str, str]  # OpenVINO's properties, or the provider's options
    cache_option: str  # the one among those that names a folder for compiled models
    provider: str
    companions: list[str]  # providers that take what the first declines
    plugin: str  # the module that holds the provider, where it is not built in
    optimization: str
    disabled_optimizers: list[str]
    environment: dict[str, str]


class Interface(TypedDict):
    """What the original's session says of itself."""

    inputs: list[Port]
    optional: list[Port]
    outputs: list[Port]
    metadata: dict[str, Any]


class Plan(TypedDict):
    target: Where
    original: str  # takes the calls that no part does
    weights: dict[str, int]  # the size of each file in which the others find their weights
    interface: Interface
    defaults: dict[str, Default]  # of the optional inputs that the parts still take
    parts: list[Part]
    step: Step
