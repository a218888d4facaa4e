"""What traced code needs beyond numpy: inputs, branches, loops, resizing and whole networks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from asd_convert.single_file.tracing.node import Node, Region, Shape, ancestors, next_serial
from asd_convert.single_file.tracing.tensor import FLOAT, Tensor, as_tensor, primitive

Value: TypeAlias = Any  # a Tensor, or the array or number that it stands in for; numpy's stubs know no Tensor
State = TypeVar("State", bound=NamedTuple)


def placeholder(shape: Sequence[int], dtype: str = FLOAT) -> Value:
    """A file's input, or a loop's variable."""
    return primitive("placeholder", [], shape, dtype)


def when(condition: Value, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
    """`then() if condition else otherwise()`, of one shape. The branch that is not taken costs nothing."""
    start = next_serial()
    region = _region(start, [], [then(), otherwise()])
    result = region.results[0]
    return primitive("branch", [condition, *map(Tensor, region.captured)], result.shape, result.dtype, region=region)


def repeat(step: Callable[[State], State], state: State, proceed: Callable[[State], Value], most: int) -> State:
    """Apply `step` to a named tuple of values while `proceed` holds, and at most `most` times."""
    initial = [as_tensor(value) for value in state]
    first = [proceed(state._make(initial)), as_tensor(0), *initial]
    start = next_serial()
    parameters = [placeholder(tensor.shape, tensor.node.dtype) for tensor in first]
    _, count, *variables = parameters
    stepped = step(state._make(Tensor(variable.node) for variable in variables))
    region = _region(start, parameters, [proceed(stepped) & (count + 1 < most), count + 1, *stepped])
    loop = primitive("loop", [*first, *map(Tensor, region.captured)], (), region=region)
    return state._make(_parts(loop, [tensor.shape for tensor in first], [tensor.node.dtype for tensor in first])[2:])


def network(content: bytes, pixels: Value, shapes: Sequence[Shape]) -> list[Value]:
    """The float32 outputs, of these `shapes`, of a file in the format that is being written."""
    return _parts(primitive("network", [pixels], (), content=content), shapes, [FLOAT] * len(shapes))


def resize(pixels: Value, height: int, width: int) -> Value:
    """Bilinear, of uint8 [height, width, 3]. At exactly half the size, that is the mean of each 2 x 2 block."""
    if pixels.shape[:2] == (height, width):
        return pixels
    return primitive("resize", [pixels[None]], (1, height, width, 3))[0]


def _parts(whole: Tensor, shapes: Sequence[Shape], dtypes: Sequence[str]) -> list[Tensor]:
    kinds = enumerate(zip(shapes, dtypes, strict=True))
    return [primitive("part", [whole], shape, dtype, index=index) for index, (shape, dtype) in kinds]


def _region(start: int, parameters: list[Tensor], results: Sequence[Value]) -> Region:
    """What has been recorded since the serial `start`, and leads to `results`."""

    def is_outside(node: Node) -> bool:
        return node.serial < start and node.op != "constant"

    nodes = [as_tensor(result).node for result in results]
    captured = list(filter(is_outside, ancestors(nodes, is_outside)))
    return Region([parameter.node for parameter in parameters], nodes, captured)
