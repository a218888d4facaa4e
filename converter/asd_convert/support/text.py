"""Text files as people save them."""

from __future__ import annotations

from pathlib import Path

import charset_normalizer

from asd_runtime.errors import AsdError, brief


def read_text(path: Path, error_type: type[AsdError]) -> str:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise error_type(f"cannot read {path} ({brief(error)}): check the path") from error
    # What Excel and Notepad write. The threshold turns off the library's guess at what prose looks like.
    text = charset_normalizer.from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10).best()
    if text is None or "\0" in str(text):
        raise error_type(f"{path} is not plain text: save it as UTF-8 (in a spreadsheet: CSV UTF-8)")
    return str(text).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
