"""Traced code as a file."""

from __future__ import annotations

from collections.abc import Mapping

from asd_convert.single_file.tracing.onnx import OnnxLowering
from asd_convert.single_file.tracing.tensor import Tensor
from asd_convert.single_file.tracing.tflite import TfliteLowering


def write_traced(
    inputs: Mapping[str, Tensor],
    outputs: Mapping[str, Tensor],
    file_format: str,
    tflite_metadata: Mapping[str, bytes] | None = None,
) -> bytes:
    """A file that computes `outputs` from `inputs`, which are placeholders. Both keep their names."""
    lowering = OnnxLowering() if file_format == "onnx" else TfliteLowering(tflite_metadata or {})
    input_nodes = {name: tensor.node for name, tensor in inputs.items()}
    return lowering.write(input_nodes, {name: tensor.node for name, tensor in outputs.items()})
