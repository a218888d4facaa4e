"""The web example in headless Chromium, for the benchmarks and the tests."""

from __future__ import annotations

import contextlib
import functools
import shutil
import subprocess
import threading
from collections.abc import Iterator
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

EXAMPLE = Path(__file__).parents[1] / "examples/web"
_NO_BACKGROUND_NETWORKING = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


def install_example(folder: Path, *more_packages: str) -> None:
    """A copy of the example with its npm packages, and without any model that a user has put there."""
    ignored = shutil.ignore_patterns("node_modules", "*.tflite*", "*.onnx*")
    shutil.copytree(EXAMPLE, folder, ignore=ignored, dirs_exist_ok=True)
    subprocess.run(["npm", "install", "--no-audit", "--no-fund", *more_packages], cwd=folder, check=True)


class _SilentHandler(SimpleHTTPRequestHandler):
    def log_message(self, format: str, *arguments: object) -> None:
        pass


@contextlib.contextmanager
def serving(folder: Path) -> Iterator[str]:
    """What `python -m http.server` does, on a free port. Gives the folder's URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(_SilentHandler, directory=str(folder))) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


@contextlib.contextmanager
def launched(executable: str, *flags: str) -> Iterator[Browser]:
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=executable, args=[*_NO_BACKGROUND_NETWORKING, *flags]) as browser,
    ):
        yield browser
