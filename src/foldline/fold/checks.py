"""Decides whether a failed call is still an open error: probes never are, and a later check can supersede one."""

import re
from typing import NamedTuple

from foldline.fold.actions import Action

_MAX_COMMAND_CHARS = 500
_PROBE_COMMAND = re.compile(
    r"(?:ls|cat|head|tail|find|fd|grep|rg|which|type|command -v|test|stat|file|wc|pgrep|diff|\[\[?"
    r"|git (?:show|log|diff|grep|rev-parse|ls-files|ls-tree|cat-file|config --get))(?:\s|$)"
)
_PROBE_TOOL = re.compile(r"(?:read|view|glob|grep|ls|list|search)\w*\b", re.IGNORECASE)
_COMMAND_SEPARATOR = re.compile(r"&&|;|\n")
_PIPE_OR_REDIRECT = re.compile(r"\||\s\d?>")
_CHECK_WORDS = {
    "test": re.compile(r"(?:py|unit|vi|c)?tests?(?::\w+)?|jest|mocha|rspec|tox|nextest"),
    "build": re.compile(r"build(?::\w+)?|compile|tsc|vet"),
    "lint": re.compile(r"lint(?::\w+)?|golangci-lint|eslint|ruff|clippy|flake8"),
}
_TARGET = re.compile(r"[./:]")
_FILTER_OPTIONS = ("-run", "-k", "-t", "--grep", "--filter", "--testNamePattern")


class Check(NamedTuple):
    """A run of tests, a build or a linter, whichever program started it."""

    kind: str
    targets: frozenset[str]  # empty for the whole project
    name_filter: str

    def covers_check(self, earlier: Check) -> bool:
        """Return whether the success of this check shows that `earlier` would now succeed."""
        if earlier.kind == "build":
            return self.kind in ("build", "test")  # tests compile the code too
        if self.kind != earlier.kind or self.name_filter not in ("", earlier.name_filter):
            return False
        if not self.targets:
            return True
        return bool(earlier.targets) and all(target.startswith(tuple(self.targets)) for target in earlier.targets)


def is_probe(action: Action) -> bool:
    """Return whether `action` only looks for something, so that its failure is an answer and needs no fix."""
    return (_PROBE_COMMAND if action.section == "command" else _PROBE_TOOL).match(action.label) is not None


def list_checks(action: Action) -> list[Check]:
    if action.section != "command":
        return []
    commands = _COMMAND_SEPARATOR.split(action.label[:_MAX_COMMAND_CHARS])
    return [check for command in commands if (check := _parse_check(command.strip()))]


def _parse_check(command: str) -> Check | None:
    if _PROBE_COMMAND.match(command) or command.startswith(("git ", "gh ", "echo ", "cd ", "mkdir ", "rm ")):
        return None
    words = _PIPE_OR_REDIRECT.split(command)[0].split()
    for index, word in enumerate(words):
        for kind, pattern in _CHECK_WORDS.items():
            if pattern.fullmatch(word.rpartition("/")[2]):
                return _create_check(kind, word.partition(":")[2], words[index + 1 :])
    return None


def _create_check(kind: str, suite: str, arguments: list[str]) -> Check:
    """`suite` is the suffix of a task name such as `test:integration`."""
    filter_indices = [index + 1 for index, argument in enumerate(arguments[:-1]) if argument in _FILTER_OPTIONS]
    name_filter = arguments[filter_indices[0]] if filter_indices else ""
    paths = [word for word in arguments if _TARGET.search(word) and not word.startswith("-") and word != name_filter]
    targets = {path.removeprefix("./").rstrip("./") for path in paths}
    return Check(kind, frozenset(filter(None, [*targets, suite])), name_filter)
