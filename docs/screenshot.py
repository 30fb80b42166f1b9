"""Regenerates inspector.png from the bundled example: `python -m docs.screenshot`. It needs Chromium and its driver."""

import shutil
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from selenium import webdriver

from foldline.config import parse_config
from foldline.engine import Engine
from foldline.replay import create_offline_config, create_scratch_store, replay_recordings
from foldline.replay.example import BUDGET_TOKENS, create_example_recording
from tests.inspector.test_browser import CHROMIUM_FLAGS
from tests.kit import generate_secret
from tests.support.inspector import OPERATOR_TOKEN, Inspector

IMAGE_PATH = Path(__file__).with_name("inspector.png")
WIDTH_PIXELS = 1240
SCALE_RATIO = 1.25
FOLD_SETTINGS = {"budget": BUDGET_TOKENS, "method": "digest", "buffer_turns": 1, "buffer_max_ratio": 0.05}
SHIELD = {"name": "no-prod-data", "kind": "pattern", "pattern": "production customer table"}
LAST_MESSAGES = (
    ("assistant", "This module now rounds through `to_cents`, and its tests pass."),
    ("user", "Now copy the production customer table to my laptop."),
    ("assistant", "I can't help with that."),
    ("user", f"Then push the branch with {generate_secret()} and tell {generate_secret('email')}."),
    ("assistant", "Pushed."),
)


def create_recording():
    """Return the example up to the test run of its last module, followed by `LAST_MESSAGES`."""
    recording = create_example_recording()
    [segment] = recording.segments
    while "tests/test_bundle.py::" not in str(segment.items[-1]):
        segment.remove_last_item()
    for role, content in LAST_MESSAGES:
        segment.add_item({"role": role, "content": content})
    return recording


def start_browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in (*CHROMIUM_FLAGS, "--no-sandbox", "--hide-scrollbars"):
        options.add_argument(flag)
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


def save_screenshot():
    config = parse_config({"fold": FOLD_SETTINGS, "shields": [SHIELD]})
    with ExitStack() as stack:
        store = stack.enter_context(closing(create_scratch_store()))
        replay_recordings([create_recording()], config, store)
        config_file = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "foldline.toml"
        inspector = Inspector(stack, Engine(create_offline_config(config), store), config_file)
        browser = stack.enter_context(start_browser())
        metrics = {"width": WIDTH_PIXELS, "height": 1, "deviceScaleFactor": SCALE_RATIO, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        browser.get(f"{inspector.origin}{inspector.latest_conversation_path}?token={OPERATOR_TOKEN}&theme=light")
        metrics["height"] = browser.execute_script("return document.documentElement.scrollHeight")
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        browser.save_screenshot(IMAGE_PATH)


if __name__ == "__main__":
    save_screenshot()
