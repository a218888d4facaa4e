"""Moved to readers.keras_model."""

from asd_convert.graph.readers.keras_model import read_keras

__all__ = ["read_keras"]
