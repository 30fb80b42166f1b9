"""Finding the host that a command line starts, behind wrappers such as `env` and `npx`."""

import os
import re
import shutil
from collections import deque
from itertools import pairwise
from typing import NamedTuple

from foldline.hosts.adapter import HostAdapter
from foldline.hosts.launch import UnroutableError
from foldline.hosts.registry import HOSTS

_RUNNERS = {"npx", "pnpx", "bunx", "npm", "pnpm", "yarn", "bun", "node"}  # they find a program that is not on the PATH
_WRAPPERS = _RUNNERS | {"env", "time", "timeout", "nice", "nohup", "stdbuf", "caffeinate"}
_SHELLS = {"sh", "bash", "zsh", "dash", "ksh", "fish", "cmd", "pwsh", "powershell"}
_ISOLATING_PROGRAMS = {"sudo", "doas", "su", "ssh", "docker", "podman", "kubectl", "tmux", "screen", "systemd-run"}
_UNSUPPORTED_AGENTS = {"copilot", "cursor-agent", "amp"}

_VERSION_OR_EXTENSION = re.compile(r"(?<=.)@.*|\.(exe|cmd|js)$")
_ASSIGNMENT = re.compile(r"(\w+)=(.*)", re.DOTALL)
_WRAPPER_ARGUMENT = re.compile(r"exec|dlx|x|-.*|[\d.]+[smhd]?")  # a runner's subcommand, an option or a duration
_SCRIPT_OPTION = re.compile(r"-\w*c\w*|/[cC]|-Command")
_SCRIPT_WORD = re.compile(r"[^\s;&|()`'\"]+")


class Command(NamedTuple):
    host: HostAdapter | None
    program: list[str]  # any wrappers, and the word that names the program
    arguments: list[str]


def match_host(word: str) -> HostAdapter | None:
    """Return the host that the command name, package name or path `word` starts."""
    name = _get_program_name(word)
    for host in HOSTS:
        command = host.command
        if name == command.name or name in command.package_names:
            return host
        if command.install_path and command.install_path.search(word.replace(os.sep, "/")):
            return host
    return None


def parse_command_line(words: list[str], environment: dict[str, str]) -> Command:
    """Split `words` into a program and its arguments. Raises `UnroutableError` if it would bypass the gateway.

    The changes that an `env` wrapper would make are applied to `environment` instead, so they cannot undo the routing.
    """
    program: list[str] = []
    remaining_words = deque(words)
    wrapper = ""
    while remaining_words:
        word = remaining_words.popleft()
        if wrapper == "env" and _apply_env_argument(word, remaining_words, environment):
            continue
        program.append(word)
        if wrapper in _RUNNERS and word in ("-p", "--package") and remaining_words:
            program.append(remaining_words.popleft())
        elif wrapper and _WRAPPER_ARGUMENT.fullmatch(word):
            continue
        elif _get_program_name(word) in _WRAPPERS:
            wrapper = _get_program_name(word)
        else:
            break

    program_word = program[-1]
    arguments = list(remaining_words)
    real_path = os.path.realpath(shutil.which(program_word, path=environment.get("PATH")) or program_word)
    host = match_host(program_word) or match_host(real_path)
    if host is None:
        _reject_unroutable_program(_get_program_name(program_word), arguments, wrapper)
    elif wrapper == "npm" and "--" not in program:
        raise UnroutableError("npm would take the host's options for its own", f"write `npm exec -- {program_word}`")
    return Command(host, program, arguments)


def _get_program_name(word: str) -> str:
    return _VERSION_OR_EXTENSION.sub("", os.path.basename(word))


def _apply_env_argument(word: str, remaining_words: deque[str], environment: dict[str, str]) -> bool:
    """Apply `word` to `environment` and return True if it is an assignment or an unset option of `env`."""
    if assignment := _ASSIGNMENT.fullmatch(word):
        environment[assignment[1]] = assignment[2]
        return True
    if word in ("-u", "--unset") and remaining_words:
        environment.pop(remaining_words.popleft(), None)
        return True
    if word.startswith("-") and word != "--":
        raise UnroutableError(f"`env {word}` would undo the routing", "put `env` before `foldline run`")
    return False


def _reject_unroutable_program(name: str, arguments: list[str], wrapper: str) -> None:
    """Raise if the program `name`, which is not a host, would evidently send requests past the gateway.

    A host that the program starts by name is intercepted through the PATH, so only other ways to start one count.
    """
    if name in _ISOLATING_PROGRAMS:
        raise UnroutableError(f"`{name}` does not pass on this environment", f"put `foldline run` after `{name}`")
    if name in _UNSUPPORTED_AGENTS:
        raise UnroutableError(f"`{name}` does not use the OpenAI or Anthropic API", "run it without Foldline")
    is_inline_script = name in _SHELLS and any(map(_SCRIPT_OPTION.fullmatch, arguments))
    words = _SCRIPT_WORD.findall(" ".join(arguments)) if is_inline_script else arguments
    for previous_word, word in pairwise([wrapper, *words]):
        host = match_host(word)
        if host is None:
            continue
        is_executable_path = os.sep in word and shutil.which(word) is not None
        is_package = word.startswith("@") or _get_program_name(previous_word) in _RUNNERS
        if is_inline_script or is_executable_path or is_package:
            raise UnroutableError(
                f"`{name}` would start {host.command.name} without a gateway",
                f"put `foldline run --` right before {word}",
            )
