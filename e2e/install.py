"""Install the hosts and the local model once, into a cache directory outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import platformdirs

CACHE_DIRECTORY = Path(os.environ.get("FOLDLINE_E2E_CACHE") or platformdirs.user_cache_path("foldline-e2e")).absolute()
HOST_PACKAGES = (
    "@anthropic-ai/claude-code@2.1.361",
    "@openai/codex@0.183.0",
    "opencode-ai@1.19.6",
    "@google/gemini-cli@0.74.1",
)
SUITE_PACKAGES = ("canarywire==0.1.0a1", "pii-leak-benchmark==0.6.0")
CONVERTER_PACKAGES = ("gguf", "huggingface_hub", "ml_dtypes", "safetensors")


def _run_installer(program, *arguments):
    if not shutil.which(program):
        sys.exit(f"e2e: `{program}` is needed to install what these scenarios run; install it")
    print(f"installing with {Path(program).name} into {CACHE_DIRECTORY}", flush=True)
    subprocess.run([program, *arguments], check=True)


def install_hosts():
    """Return a node_modules directory that contains the hosts."""
    if custom_directory := os.environ.get("FOLDLINE_E2E_HOSTS"):
        return Path(custom_directory).absolute()
    directory = CACHE_DIRECTORY / "hosts"
    stamp_path = directory / "installed"
    expected_stamp = " ".join(HOST_PACKAGES)
    if not stamp_path.exists() or stamp_path.read_text() != expected_stamp:
        directory.mkdir(parents=True, exist_ok=True)
        npm_options = ["--prefix", directory, "--ignore-scripts", "--no-audit", "--no-fund"]
        _run_installer("npm", "install", *npm_options, *HOST_PACKAGES)
        stamp_path.write_text(expected_stamp)
    return directory / "node_modules"


def install_suites():
    """Return a virtual environment that contains the outside test suites."""
    directory = CACHE_DIRECTORY / "suites"
    stamp_path = directory / "installed"
    expected_stamp = " ".join(SUITE_PACKAGES)
    if not stamp_path.exists() or stamp_path.read_text() != expected_stamp:
        _run_installer(sys.executable, "-m", "venv", directory)
        _run_installer(directory / "bin/python", "-m", "pip", "install", "-q", *SUITE_PACKAGES)
        stamp_path.write_text(expected_stamp)
    return directory


def install_model():
    """Return a directory that contains llama/bin/llama-server and model.gguf."""
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    llama_directory = CACHE_DIRECTORY / "llama"
    if not (llama_directory / "bin/llama-server").exists():
        conda = next(filter(shutil.which, ("micromamba", "mamba", "conda")), "micromamba")
        channel_options = ["--override-channels", "-c", "conda-forge"]
        _run_installer(conda, "create", "-qy", "-p", llama_directory, *channel_options, "llama.cpp=*=cpu*")

    model_path = CACHE_DIRECTORY / "model.gguf"
    if not model_path.exists():
        virtualenv_directory = CACHE_DIRECTORY / "convert"
        python = virtualenv_directory / "bin/python"
        _run_installer(sys.executable, "-m", "venv", virtualenv_directory)
        _run_installer(python, "-m", "pip", "install", "-q", *CONVERTER_PACKAGES)
        _run_installer(python, "-P", Path(__file__).with_name("convert_model.py"), CACHE_DIRECTORY / "smol", model_path)
    return CACHE_DIRECTORY
