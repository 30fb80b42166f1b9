"""Install the peer gateways and secret scanners once, into a cache directory outside the checkout."""

import json
import os
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

import platformdirs

CACHE_DIRECTORY = Path(
    os.environ.get("FOLDLINE_BENCH_CACHE") or platformdirs.user_cache_path("foldline-bench")
).absolute()
PORTKEY_DIRECTORY = CACHE_DIRECTORY / "portkey/node_modules/@portkey-ai/gateway"
PINNED_PACKAGES = {
    "portkey": ("@portkey-ai/gateway", "1.15.2"),
    "smg": ("smg", "1.13.0"),
    "litellm": ("litellm", "1.108.36"),
    "headroom": ("headroom-ai", "0.42.0"),
    "llm-shield-proxy": ("llm-shield-proxy", "1.7.0"),
}
_PINNED_SCANNERS = {"kingfisher": ("kingfisher-bin", "2.22.0"), "credsweeper": ("credsweeper", "1.21.4")}
_ALL_PACKAGES = PINNED_PACKAGES | _PINNED_SCANNERS
_PACKAGE_EXTRAS = {"litellm": "[proxy]", "headroom": "[proxy]"}
# LiteLLM and LLM-Shield-Proxy do not support Python 3.15.
_PEER_PYTHON = os.environ.get("FOLDLINE_BENCH_PYTHON") or "python3.14"
_HONO_PACKAGE = "@hono/node-server@1.13.8"  # With a current version, Portkey answers every streamed request with 500.


def find_site_packages(name):
    directory = CACHE_DIRECTORY / name
    return next(directory.glob("lib/python*/site-packages"), directory)


def get_executable_path(name):
    return CACHE_DIRECTORY / name / "bin" / name


def get_installed_version(name):
    """Return the version of the peer `name`, or None if it is not installed."""
    if name == "portkey":
        manifest_path = PORTKEY_DIRECTORY / "package.json"
        return json.loads(manifest_path.read_bytes())["version"] if manifest_path.exists() else None
    package, _ = _ALL_PACKAGES[name]
    installed = distributions(name=package, path=[str(find_site_packages(name))])
    return next((distribution.version for distribution in installed), None)


def install_peer(name):
    """Install the pinned version of `name`. A failure is only printed, and the report lists the peer as missing."""
    package, version = _ALL_PACKAGES[name]
    if get_installed_version(name) == version:
        return
    print(f"installing {package} {version} into {CACHE_DIRECTORY}", file=sys.stderr)
    directory = CACHE_DIRECTORY / name
    directory.mkdir(parents=True, exist_ok=True)
    if name == "portkey":
        packages = [f"{package}@{version}", _HONO_PACKAGE]
        commands = [["npm", "install", "--prefix", directory, "--ignore-scripts", "--no-audit", *packages]]
    else:
        requirement = f"{package}{_PACKAGE_EXTRAS.get(name, '')}=={version}"
        commands = [
            [_PEER_PYTHON, "-m", "venv", directory],
            [directory / "bin/python", "-m", "pip", "install", "-q", requirement],
        ]
    try:
        for command in commands:
            subprocess.run(command, check=True, stdout=sys.stderr)
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"could not install {package}: {error}", file=sys.stderr)
