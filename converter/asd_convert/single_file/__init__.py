"""The whole pipeline as one TFLite or ONNX file, in built-in operators.

`tracing` turns numpy code into a graph of either format. `stages` is the pipeline in such code, which calls the
runtime's own filters, landmark features and heads. The other modules put texts into a finished file, and run it.
"""
