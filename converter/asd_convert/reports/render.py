"""Sections as terminal text or Markdown, and checks as JUnit XML. Users' text stays text in each."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from xml.etree import ElementTree

from tabulate import tabulate

from asd_convert.reports.sections import Section
from asd_convert.support.checks import Check
from asd_runtime.console import printable


def as_text(sections: Iterable[Section]) -> str:
    blocks = []
    for section in sections:
        lines = [printable(line) for line in (section.title, *section.notes)]
        if section.rows:
            lines += _table(section, printable, "plain").splitlines()
        blocks.append("\n  ".join(lines))
    return "\n\n".join(blocks)


def as_markdown(sections: Iterable[Section]) -> str:
    blocks = []
    for section in sections:
        blocks += [f"## {_escaped(section.title)}", *map(_escaped, section.notes)]
        if section.rows:
            blocks.append(_table(section, _escaped, "github"))
    return "\n\n".join(blocks) + "\n"


def as_junit(suite: str, checks: list[Check]) -> bytes:
    root = ElementTree.Element("testsuites")
    counts = {"tests": str(len(checks)), "failures": str(sum(not check.passed for check in checks)), "errors": "0"}
    cases = ElementTree.SubElement(root, "testsuite", counts, name=suite)
    for check in checks:
        case = ElementTree.SubElement(cases, "testcase", classname=f"asd-convert.{suite}", name=printable(check.name))
        if check.passed:
            ElementTree.SubElement(case, "system-out").text = printable(check.detail)
        else:
            ElementTree.SubElement(case, "failure", message=printable(check.detail))
    return ElementTree.tostring(root, "utf-8", xml_declaration=True) + b"\n"


def _table(section: Section, as_cell: Callable[[object], str], style: str) -> str:
    return tabulate([map(as_cell, row) for row in section.rows], "firstrow", style, disable_numparse=True)


def _escaped(text: object) -> str:
    entities = printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"([\\`*_\[\]|~$@#]|:(?=/)|(?<=www)\.)", r"\\\1", entities)
