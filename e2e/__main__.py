"""Install what the selected scenarios need, then run each in a network namespace that has only loopback."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from e2e import install
from e2e.harness import run_host_scenario
from e2e.leak_suites import SUITE_SCENARIOS
from e2e.local_model import run_local_model_scenario
from e2e.scenarios import HOST_SCENARIOS

# Each function takes the directory in which its programs are installed.
SCENARIOS = {
    f"{host_class.name}-{kind}": partial(run_host_scenario, scenario, host_class)
    for kind, (scenario, host_classes) in HOST_SCENARIOS.items()
    for host_class in host_classes
} | {**SUITE_SCENARIOS, "model": run_local_model_scenario}
_INSTALLERS = dict.fromkeys(SUITE_SCENARIOS, install.install_suites) | {"model": install.install_model}

# Enables loopback and hides the hosts' system-wide settings, then runs its arguments.
_NAMESPACE_SETUP_SCRIPT = """ip link set lo up || exit
for name in claude-code codex opencode gemini-cli
do [ ! -d /etc/$name ] || mount -t tmpfs none /etc/$name || exit; done
"$@"
"""


def run_in_namespace(name, install_directory, keeps_files):
    """Return whether the scenario `name` passed. All its processes end with its PID namespace."""
    command = ["setpriv", "--pdeathsig", "KILL"]
    command += ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if os.geteuid() != 0:
        command.append("--map-root-user")
    command += ["sh", "-c", _NAMESPACE_SETUP_SCRIPT, "sh"]
    command += [sys.executable, "-m", "e2e", name, "--inside", install_directory]

    with tempfile.TemporaryDirectory(
        prefix=f"foldline-{name}-", ignore_cleanup_errors=True, delete=not keeps_files
    ) as scratch_directory:
        environment = {
            "HOME": f"{scratch_directory}/home",
            "TMPDIR": f"{scratch_directory}/tmp",
            "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
            "LANG": "C.UTF-8",
            "FOLDLINE_E2E_NODE": os.path.realpath(shutil.which("node") or "node"),
            "SHELL": "/bin/bash",
        }
        os.mkdir(environment["HOME"])
        os.mkdir(environment["TMPDIR"])
        if keeps_files:
            print(f"{name}: files in {scratch_directory}", flush=True)
        result = subprocess.run(command, env=environment, cwd=Path(__file__).parents[1], stdin=subprocess.DEVNULL)
    return result.returncode == 0


def select_scenarios(parser, patterns):
    names = []
    for pattern in patterns:
        matches = [name for name in SCENARIOS if fnmatchcase(name, pattern) or pattern in name.split("-")]
        if not matches:
            parser.error(f"no scenario matches `{pattern}`; see --help")
        names += matches
    return list(dict.fromkeys(names))


def main():
    parser = argparse.ArgumentParser("python -m e2e", description=__doc__, epilog=f"Scenarios: {' '.join(SCENARIOS)}")
    parser.add_argument("names", nargs="*", help="scenarios, a host, a kind or a glob; default: all")
    parser.add_argument("--keep", action="store_true", help="keep each scenario's files and requests")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        SCENARIOS[options.names[0]](options.inside)
        return
    if sys.platform != "linux":
        parser.error("the scenarios need Linux network namespaces")

    names = select_scenarios(parser, options.names or ["*"])
    failed_names = []
    for name in names:
        install_directory = _INSTALLERS.get(name, install.install_hosts)()
        start_time = time.monotonic()
        has_passed = run_in_namespace(name, install_directory, options.keep)
        if not has_passed:
            failed_names.append(name)
        print(f"{'ok' if has_passed else 'FAILED':6} {name} ({time.monotonic() - start_time:.0f} s)", flush=True)
    if failed_names:
        sys.exit(f"{len(failed_names)} of {len(names)} failed: {' '.join(failed_names)}")
    print(f"{len(names)} passed")


if __name__ == "__main__":
    main()
