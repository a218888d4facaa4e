"""The `asd-convert` command."""

from asd_convert.cli.entry import main
from asd_convert.cli.parser import build_parser

__all__ = ["build_parser", "main"]
