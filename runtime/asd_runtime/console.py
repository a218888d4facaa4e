"""What both commands share: one-line errors, exit codes, and a stderr free of other libraries' chatter."""

from __future__ import annotations

import argparse
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr

from asd_runtime.errors import AsdError

NOT_A_DIAGNOSIS = "The labels are the classes of the training photos. They are not a diagnosis."
RANDOM_WEIGHTS = "RANDOM WEIGHTS: this model serves tests and timing only, and its labels mean nothing."


def at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be {least} or more")
        return int(text)

    return whole_number


def printable(text: object) -> str:
    """Names from files and bundles, without the control characters that would steer a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def run_command(program: str, command: Callable[[], int], *, verbose: bool) -> int:
    """Run a command and return its exit code."""
    for stop in (signal.SIGINT, signal.SIGTERM):  # so that cleanup runs, also in a background job
        signal.signal(stop, signal.default_int_handler)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        if verbose:
            return command()
        with _quiet():
            return command()
    except AsdError as error:
        print(f"{program}: {printable(error)}", file=sys.stderr)
        return int(getattr(error, "exit_code", 1))
    except KeyboardInterrupt:
        print(f"{program}: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # the reader has gone, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        print(f"{program}: {printable(error)}: check the path, its permissions and the free space", file=sys.stderr)
        return 1


@contextmanager
def _quiet() -> Iterator[None]:
    """Native code writes to descriptor 2, so that is closed off while `sys.stderr` keeps the real stream."""
    with open(os.dup(2), "w", buffering=1, errors="backslashreplace") as real, open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            with redirect_stderr(real), warnings.catch_warnings(action="ignore"):
                yield
        finally:
            os.dup2(real.fileno(), 2)
