"""Record numpy code as a graph, and write that in either format.

A `Tensor` stands in for an array and notes what is done to it, as `Node`s of a few primitive operations. A `Lowering`
for each format emits the nodes that the outputs depend on. Shapes are static, and all arithmetic is float32.
"""
