"""Swap a running model for a new one, without a gap in the frames."""

from __future__ import annotations

import threading
from collections.abc import Callable
from queue import SimpleQueue

from asd_runtime.errors import AsdError, brief
from asd_runtime.model import Model


class Reloader:
    """Holds the current model, and loads its successor on a thread when asked.

    Args:
        load: Returns a model that has passed all checks, or raises.
        report: Gets a line about each reload.
        requests: Each True in it asks for a reload. A signal handler may put one there, even before this exists.
    """

    def __init__(self, load: Callable[[], Model], report: Callable[[str], None], requests: SimpleQueue[bool]) -> None:
        self.model = load()  # a model that is replaced is freed when its last frame is done
        self._load = load
        self._report = report
        self._requests = requests
        self._worker = threading.Thread(target=self._serve, daemon=True)
        self._worker.start()

    def close(self) -> None:
        """Wait for a reload that is under way, since engines crash if the process ends around them."""
        self._requests.put(False)
        self._worker.join()
        self.model.close()

    def _serve(self) -> None:
        while self._requests.get():
            if self._requests.empty():  # a burst of requests needs only the last
                self._reload()

    def _reload(self) -> None:
        try:
            self.model = self._load()
        except Exception as error:  # nothing in a bad update may stop the stream
            cause = str(error) if isinstance(error, AsdError) else brief(error)
            self._report(f"kept {_name(self.model)}, because {cause}")
        else:
            self._report(f"reloaded, now running {_name(self.model)}")


def _name(model: Model) -> str:
    return f"{model.manifest.model_version or 'the model'} ({model.sha256[:12]})"
