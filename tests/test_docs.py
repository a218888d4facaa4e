"""The docs name real commands, settings and files."""

import re
import shlex
import shutil
import typing

import numpy as np
import pytest

import asd_convert.cli
import asd_runtime.cli
from asd_convert.backbones.registry import BACKBONES
from asd_convert.conversion.targets import TARGETS
from asd_convert.heads import HEADS
from asd_convert.recipes.recipe import Recipe
from asd_convert.recipes.recipe_file import _hints, load_recipe
from tests.runtime.test_video import write_video
from tests.support import ROOT, run

PAGES = {path: path.read_text() for path in [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]}
TEXT = "\n".join(PAGES.values())
PARSERS = {"asd-convert": asd_convert.cli.build_parser(), "asd-run": asd_runtime.cli.build_parser()}


def test_every_command_parses_and_its_settings_exist():
    commands = re.findall(r"^ *(?:\S*/bin/)?(asd-(?:convert|run)) ([a-z]+ .*)", TEXT, re.M)
    assert len(commands) > 25
    for program, arguments in commands:
        options = PARSERS[program].parse_args(shlex.split(arguments, comments=True))
        if hasattr(options, "recipe"):
            load_recipe(options.recipe, dict(options.set))


def test_every_setting_backbone_and_target_is_documented():
    keys = [key for key, _ in _hints(Recipe)] + [
        key for head in HEADS.values() for key in typing.get_type_hints(head.settings)
    ]
    names = [key.removeprefix("filters.") for key in keys] + [*BACKBONES, *TARGETS]
    assert [name for name in names if not re.search(rf"[`.]{re.escape(name)}`", TEXT)] == []


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", PAGES[page], flags=re.S)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = (page.parent / file).resolve() if file else page
        assert target.exists()
        if anchor:
            assert anchor in [
                re.sub(r"[^\w -]", "", title).lower().replace(" ", "-")
                for title in re.findall(r"^#+ (.*)", PAGES[target], re.M)
            ]


def test_the_runtime_and_recipe_snippets_run(bundle, face, photo, tmp_path):
    write_video(tmp_path / "video.mp4", [np.asarray(face)] * 3)
    shutil.copy(bundle, tmp_path / "model.asd")
    for snippet in re.findall(r"```python\n(import asd_runtime.*?)```", TEXT, re.S):
        assert "smiling" in run("python", "-c", snippet, cwd=photo.parent).stdout
    (tmp_path / "recipe.toml").write_text(re.search(r"```toml\n(.*?)```", TEXT, re.S)[1])
    assert load_recipe(tmp_path / "recipe.toml").head.budget == 40
