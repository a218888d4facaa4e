"""The makers' own quantizers, for architectures that the tuned route cannot read."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

from asd_runtime.arrays import Array
from asd_runtime.engines import import_engine


def quantize_stock(
    content: bytes, file_format: str, scheme: str, calibration: Array, *, per_channel: bool = True, onnx_bits: int = 7
) -> bytes:
    """`scheme` is "static", "dynamic" or "fp16". The file's input and output keep their types.

    ONNX weights have 7 bits by default, because 8-bit products saturate on x86 without VNNI.
    """
    if file_format == "onnx":
        return _quantize_onnx(content, scheme, calibration, onnx_bits)
    return _quantize_tflite(content, scheme, calibration, per_channel)


def _quantize_tflite(content: bytes, scheme: str, calibration: Array, per_channel: bool) -> bytes:
    from ai_edge_quantizer import algorithm_manager, qtyping, quantizer

    operations = qtyping.TFLOperationName
    names = algorithm_manager.AlgorithmName
    tool = quantizer.Quantizer(bytearray(content))
    ranges = None
    if scheme == "fp16":
        tool.add_weight_only_config(".*", operations.ALL_SUPPORTED, 16, algorithm_key=names.FLOAT_CASTING)
    elif scheme == "dynamic":
        granularity = qtyping.QuantGranularity.CHANNELWISE if per_channel else qtyping.QuantGranularity.TENSORWISE
        tool.add_dynamic_config(".*", operations.ALL_SUPPORTED, 8, granularity)
    else:
        tool.add_static_config(".*", operations.ALL_SUPPORTED, 8, 8)
        for edge in (operations.INPUT, operations.OUTPUT):
            tool.update_quantization_recipe(".*", edge, algorithm_key=names.NO_QUANTIZE)
        signatures = import_engine("tflite").Interpreter(model_content=content).get_signature_list()
        ((key, signature),) = signatures.items()
        ranges = tool.calibrate({key: [{signature["inputs"][0]: image[None]} for image in calibration]})
    return bytes(tool.quantize(ranges).quantized_model)


def _quantize_onnx(content: bytes, scheme: str, calibration: Array, bits: int) -> bytes:
    import_engine("onnx")
    import onnx
    from onnxruntime import quantization
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model = onnx.load_from_string(content)
    if scheme == "fp16":
        return bytes(convert_float_to_float16(model, keep_io_types=True).SerializeToString())
    feeds = iter({model.graph.input[0].name: image[None]} for image in calibration)

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> Any:
            return next(feeds, None)

    options: dict[str, Any] = {
        "per_channel": True,
        "reduce_range": bits == 7,
        "weight_type": quantization.QuantType.QInt8,
    }
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "float.onnx")
        output = Path(folder, "int8.onnx")
        del model.graph.value_info[:]
        onnx.save(model, source)
        if scheme == "dynamic":
            quantization.quantize_dynamic(source, output, op_types_to_quantize=["MatMul", "Gemm"], **options)
        else:
            quantization.quantize_static(
                source, output, Reader(), activation_type=quantization.QuantType.QUInt8, **options
            )
        return output.read_bytes()
