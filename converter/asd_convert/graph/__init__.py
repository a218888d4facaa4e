"""One small graph form, so that each rewrite is written once and serves both file formats.

    readers ─▶ Graph (ir) ─▶ passes ─▶ Graph + Scheme ─▶ writers ─▶ builders ─▶ .tflite or .onnx

`operators` is the table that all of them consult: everything about one operator stands in its one class there.
`builders` know the file formats and nothing of graphs, so several graphs can be emitted into one file.
"""
