"""Make the ONNX files of other exporters reproducible."""

from __future__ import annotations

import onnx
from onnx import helper, numpy_helper

from asd_convert.graph.node import INPUT


def canonical_onnx(model: onnx.ModelProto) -> bytes:
    """An exporter's model without what varies between runs: names, order, and notes that hold local paths."""
    source = model.graph
    makers = {name: node for node in source.node for name in node.output}
    constants = {tensor.name: tensor for tensor in source.initializer}
    graph = onnx.GraphProto(name="main")
    names = {"": "", source.input[0].name: INPUT}
    pending = [value.name for value in reversed(source.output)]
    while pending:
        name = pending.pop()
        if name in names:
            continue
        if name in constants:
            names[name] = f"t{len(names)}"
            graph.initializer.append(numpy_helper.from_array(numpy_helper.to_array(constants[name]), names[name]))
        elif waiting := [other for other in makers[name].input if other not in names]:
            pending += [name, *reversed(waiting)]
        else:
            graph.node.append(_renamed(makers[name], names))
    graph.input.extend(_fixed_size(value, names) for value in source.input)
    graph.output.extend(_fixed_size(value, names) for value in source.output)
    opsets = [opset for opset in model.opset_import if not opset.domain]  # so a custom operator cannot load
    return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=model.ir_version).SerializeToString())


def _renamed(node: onnx.NodeProto, names: dict[str, str]) -> onnx.NodeProto:
    for output in filter(None, node.output):
        names[output] = f"t{len(names)}"
    return onnx.NodeProto(
        op_type=node.op_type,
        domain=node.domain,
        input=[names[name] for name in node.input],
        output=[names[name] for name in node.output],
        attribute=sorted(node.attribute, key=lambda attribute: attribute.name),
    )


def _fixed_size(value: onnx.ValueInfoProto, names: dict[str, str]) -> onnx.ValueInfoProto:
    tensor = value.type.tensor_type
    shape = [size.dim_value or 1 for size in tensor.shape.dim]
    return helper.make_tensor_value_info(names[value.name], tensor.elem_type, shape)
