"""Post-training quantization that keeps the float model's answers. docs/quantization.md tells the whole route.

statistics ─▶ ranges ─▶ equalization ─▶ rounding ─▶ quantizer: a Scheme for any choice of INT8 nodes
sensitivity ─▶ plan ─▶ search: that choice, checked on the real engine
"""
