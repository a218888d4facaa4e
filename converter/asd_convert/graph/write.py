"""Write a graph in either format."""

from __future__ import annotations

import onnx

from asd_convert.graph.ir import Graph
from asd_convert.graph.scheme import Scheme
from asd_convert.graph.to_onnx import write_onnx
from asd_convert.graph.to_tflite import write_tflite


def write_graph(graph: Graph, scheme: Scheme, file_format: str, *, per_channel_dynamic: bool = True) -> bytes:
    if file_format == "onnx":
        return write_onnx(graph, scheme)
    return write_tflite(graph, scheme, per_channel_dynamic=per_channel_dynamic)


def canonical_onnx(model: onnx.ModelProto) -> bytes:
    """An exporter's model without what varies between runs: names, order, and notes that hold local paths."""
    source = model.graph
    makers = {name: node for node in source.node for name in node.output}
    constants = {tensor.name: tensor for tensor in source.initializer}
    graph, names = onnx.GraphProto(name="main"), {"": "", source.input[0].name: "image"}
    pending = [value.name for value in reversed(source.output)]
    while pending:
        name = pending.pop()
        if name in names:
            continue
        if name in constants:
            names[name] = f"t{len(names)}"
            graph.initializer.append(
                onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(constants[name]), names[name])
            )
        elif waiting := [other for other in makers[name].input if other not in names]:
            pending += [name, *reversed(waiting)]
        else:
            node = makers[name]
            for output in filter(None, node.output):
                names[output] = f"t{len(names)}"
            inputs, outputs = ([names[other] for other in side] for side in (node.input, node.output))
            attributes = sorted(node.attribute, key=lambda attribute: attribute.name)
            graph.node.add(op_type=node.op_type, domain=node.domain, input=inputs, output=outputs, attribute=attributes)
    for values, copies in ((source.input, graph.input), (source.output, graph.output)):
        for value in values:
            shape = [size.dim_value or 1 for size in value.type.tensor_type.shape.dim]
            copies.append(
                onnx.helper.make_tensor_value_info(names[value.name], value.type.tensor_type.elem_type, shape)
            )
    opsets = [opset for opset in model.opset_import if not opset.domain]  # so a custom operator cannot load
    return bytes(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=model.ir_version).SerializeToString())
