"""Why an optional library does not load. This works without numpy."""

from __future__ import annotations

import importlib.metadata

from asd_runtime.errors import brief


def import_failure(library: str, error: Exception, install: str) -> str:
    """The cause and the remedy, in one line.

    Args:
        library: What to call the library.
        error: What importing it raised.
        install: How to install it.
    """
    absent = isinstance(error, ModuleNotFoundError) and "numpy" not in str(error)
    if not absent and (clash := numpy_clash()):
        return f"{library} does not load, because {clash}"
    return f"{library} does not load ({brief(error)}): {install}"


def numpy_clash() -> str | None:
    """The cause and the remedy, if pip has put numpy 2 in front of the numpy 1 that system packages were built for."""
    versions = [package.version for package in importlib.metadata.distributions(name="numpy")]  # in the order of import
    hidden = [version for version in versions[1:] if version.startswith("1.")]
    if not hidden or versions[0].startswith("1."):
        return None
    remedy = f"pip install numpy=={hidden[0]} 'ml_dtypes<0.6'"
    return f"numpy {versions[0]} hides the system's numpy {hidden[0]}, which its packages were built for: {remedy}"
