"""The `asd-convert` command."""

from asd_convert.cli.parser import build_parser, main

__all__ = ["build_parser", "main"]
