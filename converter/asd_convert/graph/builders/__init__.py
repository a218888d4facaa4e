"""Low-level builders of TFLite and ONNX files: tensors, constants and operators, with no notion of a Graph."""
