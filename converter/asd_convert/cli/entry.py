"""Parse the options first, so that `--help` and a usage error load none of the converter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from asd_convert.cli.parser import build_parser
from asd_convert.support.frameworks import naming_extras
from asd_convert.support.lazy import LazyModule
from asd_runtime.console import run_command

if TYPE_CHECKING:
    from asd_convert.cli import commands
else:
    commands = LazyModule("asd_convert.cli.commands")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line `arguments`, or the process's own, and return the exit code."""
    options = build_parser().parse_args(arguments)

    @naming_extras()
    def run() -> int:
        return commands.run(options)

    return run_command("asd-convert", run, verbose=options.verbose)
