"""From recorded nodes to a file: the walk that both formats share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from asd_convert.single_file.tracing.node import Node, ancestors


class Lowering(ABC):
    """Has a method for each `Node.op`. It takes the node, its inputs as the builder names them, and its attributes."""

    @abstractmethod
    def write(self, inputs: Mapping[str, Node], outputs: Mapping[str, Node]) -> bytes:
        """A whole file, with these names for its tensors."""

    def emit(self, results: Sequence[Node], given: Mapping[Node, Any]) -> list[Any]:
        """Emit all that `results` need beyond the `given` nodes, and each common subexpression once."""
        lowered = dict(given)
        emitted: dict[Hashable, Any] = {}
        for node in ancestors(results, given.__contains__):
            if node not in given:
                inputs = [lowered[source] for source in node.inputs]
                key = (node.op, node.shape, node.dtype, repr(inputs), *map(_comparable, node.attributes.values()))
                if key not in emitted:
                    emitted[key] = getattr(self, node.op)(node, *inputs, **node.attributes)
                lowered[node] = emitted[key]
        return [lowered[node] for node in results]

    def part(self, node: Node, outputs: Sequence[Any], index: int) -> Any:
        return outputs[index]


def _comparable(attribute: Any) -> Hashable:
    return attribute.tobytes() if isinstance(attribute, np.ndarray) else attribute
