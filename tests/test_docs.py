"""The docs match the product: their configs load, their commands and links exist, and the reference is current."""

import re
import runpy
import tomllib
from pathlib import Path

import pytest

from foldline.config import Config, parse_config

PROJECT_DIRECTORY = Path(__file__).parents[1]
PAGES = [PROJECT_DIRECTORY / "README.md", *sorted(PROJECT_DIRECTORY.glob("docs/*.md"))]
# The arguments end at a wrapped command, a comment or a pipe.
COMMAND_PATTERN = re.compile(r"(?:^|[/(]|\| )foldline (?P<command>(?:keys )?[a-z]+)(?P<arguments>.*?)(?: -- | #|\||$)")


def iter_code_blocks(language):
    for page in PAGES:
        yield from re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def collect_documented_options():
    """Return the options that the shell examples use, by command."""
    options_by_command = {}
    for block in iter_code_blocks("sh"):
        for line in block.splitlines():
            if match := COMMAND_PATTERN.search(line):
                options = re.findall(r"--[a-z-]+", match["arguments"])
                options_by_command.setdefault(match["command"], set()).update(options)
    return options_by_command


def test_configuration_reference_is_current():
    generator = runpy.run_path(str(PROJECT_DIRECTORY / "docs" / "reference.py"))
    assert generator["PAGE_PATH"].read_text("utf-8") == generator["render_page"](), "run: python docs/reference.py"


def test_example_configs_load():
    documents = [tomllib.loads(block) for block in iter_code_blocks("toml")]
    # The other TOML examples are hosts' settings.
    configs = [parse_config(document) for document in documents if document.keys() & Config.__struct_fields__]
    assert sum(config != Config() for config in configs) > 3


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_exist(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert not [target for target in targets if not (page.parent / target).exists()]


def list_anchors(page):
    """Return the anchors that GitHub gives the headings of `page`."""
    prose = re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [*PAGES, PROJECT_DIRECTORY / "CHANGELOG.md"], ids=lambda page: page.name)
def test_link_anchors_exist(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)\)", page.read_text("utf-8"))
    assert not [
        (path, anchor) for path, anchor in links if anchor not in list_anchors(page.parent / (path or page.name))
    ]


def test_documented_commands_and_options_exist(run_cli):
    options_by_command = collect_documented_options()
    assert len(options_by_command) > 8
    for command, options in options_by_command.items():
        result = run_cli(*command.split(), "--help")
        assert result.exit_code == 0, command
        help_text = re.sub(r"\x1b\[[\d;]*m", "", result.stdout)
        assert not [option for option in options if option not in help_text], command
