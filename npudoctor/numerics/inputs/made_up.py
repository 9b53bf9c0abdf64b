"""Makes up feeds that resemble data, at each scale that the user's data may have."""

import math
import zlib
from functools import cached_property

import numpy as np
import onnx_ir as ir

from npudoctor.graph.arithmetic import Shapes
from npudoctor.graph.arrays import Array, Feed
from npudoctor.graph.queries import fed_inputs
from npudoctor.numerics.inputs import signals
from npudoctor.numerics.inputs.config import NO_CONFIG, ModelConfig
from npudoctor.numerics.inputs.floats import float_recipe
from npudoctor.numerics.inputs.integers import integer_recipe
from npudoctor.numerics.inputs.intervals import TRUTH, Interval, point
from npudoctor.numerics.inputs.lengths import length_recipe
from npudoctor.numerics.inputs.masks import mask_recipe
from npudoctor.numerics.inputs.pictures import is_picture
from npudoctor.numerics.inputs.ranges import is_integer
from npudoctor.numerics.inputs.reach import Reach
from npudoctor.numerics.inputs.styles import Meaning, Odds, Recipe, Style, always

_FEWEST_FEEDS, _MOST_FEEDS = 2, 8
_FEW_VALUES, _FEW_NODES, _FEW_WEIGHTS = 2**13, 100, 2**18  # then a feed costs next to nothing


class MadeUp:
    """The same model, shapes and seed give the same values, whatever the inputs' float type."""

    def __init__(self, model: ir.Model, shapes: Shapes, config: ModelConfig = NO_CONFIG) -> None:
        self._model, self._shapes, self._config = model, shapes, config
        self._inputs = {value.name or "": value for value in fed_inputs(model)}

    @property
    def meanings(self) -> dict[str, Meaning]:
        """What each input was taken for."""
        return {name: recipe.meaning for name, recipe in self._recipes.items()}

    def scales(self, *odds: Odds) -> list[str]:
        """Returns the scales that have these odds, in words, the more likely first."""
        styles = [style for recipe in self._recipes.values() for style in recipe.styles]
        likely = {style.scale for style in styles if style.odds == "likely"}
        found = (style for wanted in odds for style in styles if style.odds == wanted and style.scale)
        return list(
            dict.fromkeys(style.scale for style in found if style.odds == "likely" or style.scale not in likely)
        )

    def feeds(self, seed: int = 0, scale: str | None = None, count: int | None = None) -> list[Feed]:
        """Returns feeds at the likely scales, in turn, or with `scale` for each input that has it.

        The first has no padding. Another seed gives other values, which a search that used seed 0 has not seen.
        """
        numbers = range(count or (1 if scale and not self._is_tiny else self.usual_count))
        return [{name: self._values(name, seed, scale, number) for name in self._inputs} for number in numbers]

    @cached_property
    def _is_tiny(self) -> bool:
        graph = self._model.graph
        values = sum(math.prod(self._shapes[name]) for name in self._inputs)
        is_small = values <= _FEW_VALUES and len(graph) <= _FEW_NODES
        return is_small and sum(tensor.size for tensor in graph.initializers.tensors()) <= _FEW_WEIGHTS

    @property
    def usual_count(self) -> int:
        """How many feeds the verdict is taken on."""
        return 1 if not self._inputs else _MOST_FEEDS if self._is_tiny else _FEWEST_FEEDS

    def _values(self, name: str, seed: int, scale: str | None, number: int) -> Array:
        styles, dtype = self._recipes[name].styles, self._inputs[name].dtype
        chosen = [style for style in styles if style.scale == scale] or [s for s in styles if s.odds == "likely"]
        random = np.random.default_rng([seed, number, zlib.crc32(name.encode())])
        values = np.asarray(chosen[number % len(chosen)].draw(random, number))
        assert dtype is not None
        if values.dtype.kind == "f" and dtype.is_floating_point():
            values = np.clip(values, max(float(dtype.min), -3e38), min(float(dtype.max), 3e38)).astype(np.float32)
        return np.array(values, dtype.numpy(), order="C")

    @cached_property
    def _recipes(self) -> dict[str, Recipe]:
        """Each integer input gets what the earlier ones leave it, so that a sum of two stays in its table."""
        ranges = {value: point(0) for value in self._inputs.values() if is_integer(value)}
        recipes = {}
        for name, value in self._inputs.items():
            recipes[name] = self._recipe(Reach(value, self._shapes, dict(ranges)))
            ranges[value] = recipes[name].range
        return recipes

    def _recipe(self, reach: Reach) -> Recipe:
        dtype, shape = reach.value.dtype, reach.shape
        assert dtype is not None
        if recipe := mask_recipe(reach, self._may_pad):
            return recipe
        if dtype.is_floating_point():
            return float_recipe(reach, self._config)
        if dtype == ir.DataType.BOOL:
            if "cache" in reach.words:  # a made-up cache is best left unused
                return always("numbers", False, shape)
            return Recipe("numbers", [Style(lambda random, number: _truths(shape, random, number))], TRUTH)
        if dtype == ir.DataType.UINT8 and is_picture(reach) and reach.allowed.holds(Interval(0, 255)):
            return Recipe("images", [Style(lambda random, number: np.round(255 * signals.pictures(shape, random)))])
        if dtype.itemsize == 1:  # bytes of a file, or quantized values
            low, high = map(int, reach.allowed)
            draw = Style(lambda random, number: random.integers(low, high, shape, endpoint=True))
            return Recipe("numbers", [draw], reach.allowed)
        return length_recipe(self._model, reach, self._config) or integer_recipe(reach, self._config)

    @cached_property
    def _may_pad(self) -> bool:
        """This attention takes the sum of the mask for the length of its cache."""
        return not any(node.op_type == "GroupQueryAttention" for node in self._model.graph)


def _truths(shape: tuple[int, ...], random: np.random.Generator, number: int) -> Array:
    """A single switch takes turns, so that both branches run."""
    return random.integers(0, 2, shape) if math.prod(shape) > 1 else np.full(shape, number % 2 == 0)
