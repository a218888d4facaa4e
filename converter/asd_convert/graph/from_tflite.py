"""Moved to readers.tflite_file."""

from asd_convert.graph.readers.tflite_file import read_tflite

__all__ = ["read_tflite"]
