"""The checks of `foldline doctor`. Each fault comes with its fix, and no check calls a provider."""

import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import SplitResult, urlsplit

from foldline.config import DEFAULT_PORT, Config, Route, load
from foldline.errors import FoldlineError
from foldline.hooks.check import Check
from foldline.hooks.gateway.doctor import check_routes
from foldline.hooks.import_job import get_error_path
from foldline.hooks.installer import HookSettingsFile, locate_settings_file
from foldline.hooks.pins import list_pins
from foldline.hosts.gateway_state import LOOPBACK_HOSTNAMES
from foldline.hosts.registry import HookHost, list_hook_hosts
from foldline.paths import get_config_path, get_home_directory
from foldline.record_secret import MIN_SECRET_CHARACTERS, read_pending_secret
from foldline.redact import Scanner
from foldline.reload_status import list_rejections
from foldline.store import Store
from foldline.text_files import read_text_file
from foldline.wire.providers import PROVIDERS
from foldline.wire.registry import ADAPTERS

_MAX_HOOK_OUTPUT_CHARS = 10_000
_VERSION_PATH = "/v1"


def run_checks(config_path: Path | None) -> Iterator[Check]:
    resolved_path = get_config_path(config_path)
    for cause in dict.fromkeys(rejection.cause for rejection in list_rejections()):
        text = f"a running gateway rejected a change of its config, and keeps the previous one: {cause}"
        yield Check("config", "fault", text, "Correct the file; the next request reloads it.")
    try:
        config = load(config_path)
        Scanner(config.redaction)  # compiles the user's patterns
    except FoldlineError as error:
        fix = f"Correct {resolved_path}. The store and upstreams are checked after that."
        yield Check("config", "fault", str(error), fix)
    else:
        yield from _check_config(config, resolved_path)
        yield from _check_store(config)
        yield from _check_upstreams(config)
    for host in list_hook_hosts():
        yield from _check_hooks(host)
    yield from check_routes()


def _check_config(config: Config, path: Path) -> Iterator[Check]:
    yield Check("config", "ok", str(path) if path.exists() else f"the defaults, since there is no {path}")
    if config.rebuild.budget > _MAX_HOOK_OUTPUT_CHARS:
        text = f"`rebuild.budget` is over the {_MAX_HOOK_OUTPUT_CHARS:,} characters that hosts take from a hook"
        yield Check("config", "note", text, "Lower it, or the host will cut the block.")


def _check_store(config: Config) -> Iterator[Check]:
    try:
        with closing(Store.open(config)) as store:
            store.check_writable()
            yield Check("store", "ok", "SQLite" if store.is_sqlite else "PostgreSQL")
            if store.secret.is_weak:
                text = f"the secret in {store.secret.source} has fewer than {MIN_SECRET_CHARACTERS} characters"
                yield Check("store", "fault", text, "Run `foldline rotate-secret`.")
            if read_pending_secret():
                yield Check("store", "fault", "a rotation of the secret is unfinished", "Run `foldline rotate-secret`.")
    except FoldlineError as error:
        yield Check("store", "fault", str(error), _suggest_store_fix(config, error))
    try:
        list_pins(Path.cwd())
    except (FoldlineError, OSError) as error:
        yield Check("store", "fault", str(error))
    with suppress(FoldlineError):  # the file exists only after a failed import
        text = f"the last transcript was not imported: {read_text_file(get_error_path())}"
        yield Check("store", "note", text, "Remove that cause; the next hook event tries again.")


def _suggest_store_fix(config: Config, error: FoldlineError) -> str:
    if "FOLDLINE_SECRET" in str(error):  # the message has its own fix
        return ""
    if config.store.url:
        return "Check `store.url`, and that the database is up and writable."
    return f"Make {get_home_directory()} writable, or move a damaged record.db out of it."


def _check_upstreams(config: Config) -> Iterator[Check]:
    routes = {f"upstream.{name}": provider.get_default_route(config.upstream) for name, provider in PROVIDERS.items()}
    routes = {key: route for key, route in routes.items() if route.url}
    routes |= {f"upstream.routes[{index}]": route for index, route in enumerate(config.upstream.routes)}
    for key, route in routes.items():
        try:
            url = urlsplit(route.url)
            problems = list(_find_route_problems(key, route, url))
        except ValueError:
            yield Check("upstream", "fault", f"`{key}` is not a valid URL", "Correct its host and port.")
            continue
        yield from problems
        if not problems:  # only the origin is shown, since the rest of a URL may hold a credential
            yield Check("upstream", "ok", f"`{key}` is {url.scheme}://{url.netloc.rpartition('@')[2]}")


def _find_route_problems(key: str, route: Route, url: SplitResult) -> Iterator[Check]:
    """Raises `ValueError` if the port of `url` is invalid."""
    is_loopback = url.hostname in LOOPBACK_HOSTNAMES
    if route.key_env and not os.environ.get(route.key_env):
        text = f"`{key}` takes its key from {route.key_env}, which is not set"
        yield Check("upstream", "fault", text, f"Export {route.key_env}.")
    if url.port == DEFAULT_PORT and is_loopback:
        text = f"`{key}` is the gateway's own default address"
        yield Check("upstream", "fault", text, "Set it to the provider's base URL.")

    path = url.path.rstrip("/")
    expected_suffix = PROVIDERS[route.api].path_prefix
    endpoint_paths = tuple(api.get_turn_path().removeprefix(_VERSION_PATH) for api in ADAPTERS.values())
    if path.endswith(endpoint_paths):
        yield Check("upstream", "fault", f"`{key}` names a route", "Give the base URL, as the provider's SDK takes it.")
    elif not expected_suffix and path.endswith(_VERSION_PATH):
        text = f"`{key}` ends in {_VERSION_PATH}, which every request adds again"
        yield Check("upstream", "fault", text, f"Remove the {_VERSION_PATH}.")
    elif expected_suffix and not path:
        yield Check("upstream", "note", f"`{key}` has no path", f"Most servers need {expected_suffix} at its end.")

    if url.scheme == "http" and not is_loopback:
        yield Check("upstream", "note", f"`{key}` sends keys and conversations unencrypted", "Use https:// if it can.")


def _check_hooks(host: HookHost) -> Iterator[Check]:
    hook_format = host.hook_format
    display_name = host.adapter.display_name
    setup_command = f"foldline setup --host {host.adapter.name}"
    # In the user's home directory the two paths are equal, and the file counts as the user's.
    setup_commands_by_path = {locate_settings_file(hook_format, for_project=True): f"{setup_command} --project"}
    setup_commands_by_path[locate_settings_file(hook_format, for_project=False)] = setup_command

    hook_commands: set[str] = set()
    disabling_key = None
    for path, file_setup_command in setup_commands_by_path.items():
        try:
            settings_file = HookSettingsFile(path, hook_format)
        except FoldlineError as error:
            yield Check("hooks", "fault", str(error))
            continue
        disabling_key = disabling_key or hook_format.find_disabling_key(settings_file.get_value(()))
        if file_hook_commands := _list_hook_commands(settings_file):
            hook_commands |= file_hook_commands
            yield _check_installed_handlers(host, settings_file, f"Run `{file_setup_command}`.")

    if not hook_commands:
        yield Check("hooks", "note", f"{display_name} has no Foldline hooks", f"Run `{setup_command}`.")
        return
    if disabling_key:
        yield Check("hooks", "fault", f"{display_name} has `{disabling_key}` set", "Remove it from its settings.")
    elif len(hook_commands) > 1:
        text = f"{display_name} has several Foldline hooks, so it may get the block twice"
        yield Check("hooks", "note", text, "Run `foldline unsetup` at one level.")
    if not hook_format.has_trusted_hooks():
        text = f"{display_name} does not seem to trust any hook yet"
        yield Check("hooks", "note", text, hook_format.trust_instructions)


def _check_installed_handlers(host: HookHost, settings_file: HookSettingsFile, fix: str) -> Check:
    handlers_by_event = settings_file.find_handlers()
    missing_events = [name for name in host.hook_format.event_names if name not in handlers_by_event]
    if missing_events:
        text = f"{settings_file.path} has no Foldline hook for {', '.join(missing_events)}"
        return Check("hooks", "fault", text, fix)
    if not all(map(_has_executable, _list_hook_commands(settings_file))):
        return Check("hooks", "fault", f"{settings_file.path} names a program that is not there", fix)
    return Check("hooks", "ok", f"{host.adapter.display_name}: {settings_file.path}")


def _list_hook_commands(settings_file: HookSettingsFile) -> set[str]:
    return {str(handler["command"]) for handlers in settings_file.find_handlers().values() for handler in handlers}


def _has_executable(shell_command: str) -> bool:
    """Return whether the program of `shell_command`, after any variable assignments, exists."""
    try:
        words = shlex.split(shell_command)
    except ValueError:
        return False
    program = next(word for word in words if "=" not in word)
    return shutil.which(os.path.expandvars(program)) is not None
