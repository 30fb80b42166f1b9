"""The inspector in a real Chromium."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait

from foldline import config
from foldline.inspector import conversation_list
from foldline.store import search
from tests.kit import Agent, Reply, generate_secret, generate_text
from tests.support.inspector import OPERATOR_TOKEN, SMALL_FOLD_BUDGET, run_folded_session

CHROMIUM_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--accept-lang=en-US",
    # These prevent background network traffic.
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)
DESKTOP_WIDTH_PIXELS = 1300
PHONE_WIDTH_PIXELS = 360


class Browser(webdriver.Chrome):
    def select_element(self, selector):
        return self.find_element("css selector", selector)

    def evaluate_expression(self, expression):
        return self.execute_script(f"return {expression}")

    def press_keys(self, *keys):
        ActionChains(self).send_keys(*keys).perform()

    def wait_until(self, expression):
        condition = f"document.readyState == 'complete' && {expression}"
        WebDriverWait(self, timeout=20, poll_frequency=0.05).until(lambda _: self.evaluate_expression(condition))

    def set_viewport_width(self, width):
        metrics = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)


@pytest.fixture(scope="module")
def chromium():
    chromium_path = shutil.which("chromium") or shutil.which("chromium-browser")
    driver_path = shutil.which("chromedriver")
    if not chromium_path or not driver_path:
        pytest.skip("needs chromium and chromedriver on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium_path
    for flag in CHROMIUM_FLAGS:
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium does not start as root without it
    with Browser(options, webdriver.ChromeService(driver_path)) as browser:
        yield browser


@pytest.fixture
def browser(chromium):
    """A browser that fails the test on a script error or a content security policy violation."""
    chromium.execute_cdp_cmd("Network.clearBrowserCookies", {})
    chromium.set_viewport_width(DESKTOP_WIDTH_PIXELS)
    yield chromium
    assert not [entry for entry in chromium.get_log("browser") if entry["source"] != "network"]


def test_conversation_text_is_escaped(start_gateway, provider, start_inspector, browser):
    gateway = start_gateway()
    markup = '</div></title><img src=x onerror="document.title=1"><script>document.title=1</script>{{ 7*7 }}"\'>'
    provider.enqueue_replies(Reply(markup, calls=[("bash", {markup: markup})]), markup)
    agent = Agent("chat", gateway.url, model=markup, system=markup)
    agent.send_message(markup)
    agent.send_tool_results(markup)
    inspector = start_inspector(gateway.engine)
    conversation_path = inspector.latest_conversation_path
    for prefix in (
        "/inspect?",
        "/inspect?q=<img src=x&",
        f"{conversation_path}?",
        f"{conversation_path}?row=3&json=1&",
    ):
        browser.get(f"{inspector.origin}{prefix}token={OPERATOR_TOKEN}")
        assert "<script>document.title=1</script>{{ 7*7 }}" in browser.select_element("main").text
        assert browser.title.endswith("Foldline")
        assert not browser.evaluate_expression("document.querySelector('main img, main script')")
        resource_urls = browser.evaluate_expression("performance.getEntriesByType('resource').map(entry => entry.name)")
        assert resource_urls
        assert all(url.startswith(inspector.url) for url in resource_urls)
        assert OPERATOR_TOKEN not in browser.current_url


def test_keyboard_navigates_turns_folds_and_values(start_gateway, provider, start_inspector, browser):
    gateway = start_gateway(fold=SMALL_FOLD_BUDGET)
    run_folded_session("messages", gateway, provider)
    secret = generate_secret()
    browser.get(start_inspector(gateway.engine).url)
    browser.wait_until("document.activeElement.name == 'token'")
    browser.press_keys(OPERATOR_TOKEN, Keys.ENTER)
    browser.wait_until("!!document.querySelector('.lines')")
    browser.press_keys("/", "library", Keys.ENTER)
    browser.wait_until("!!document.querySelector('.match')")
    browser.press_keys("j", Keys.ENTER)
    browser.wait_until("document.activeElement.matches('.row.masked')")
    assert secret not in browser.page_source
    browser.press_keys("v")
    browser.wait_until(f"document.activeElement.textContent.includes('{secret}')")
    browser.press_keys("v")
    browser.wait_until(f"!document.body.innerHTML.includes('{secret}')")
    browser.press_keys("]")
    browser.wait_until("document.title.startsWith('Turn 2 ')")
    browser.press_keys("t", "14", Keys.ENTER)
    browser.wait_until("!!document.querySelector('.row.fold') && !document.querySelector('.row.folded')")
    browser.press_keys("u")
    browser.wait_until("!!document.querySelector('.row.folded')")
    browser.select_element(".plot a rect").click()
    browser.wait_until("document.title.startsWith('Turn 1 ')")


def test_settings_form_saves_by_keyboard(engine, start_inspector, browser, tmp_path):
    config_file = tmp_path / "foldline.toml"
    saved_configs = []
    inspector = start_inspector(engine, config_file, on_config_saved=saved_configs.append)
    browser.get(f"{inspector.url}/settings?token={OPERATOR_TOKEN}&lang=zh-CN")
    browser.select_element("[id='fold.prefetch']").send_keys(Keys.SPACE)
    browser.select_element("[data-add]").send_keys(Keys.ENTER)
    browser.press_keys("ticket", Keys.TAB, r"ACME-\d+", Keys.ENTER)
    browser.wait_until("document.querySelector('[role=status]')?.textContent == '已保存，无需重启。'")

    rule = {"name": "ticket", "pattern": r"ACME-\d+"}
    expected = config.parse_config({"fold": {"prefetch": False}, "redaction": {"rules": [rule]}})
    assert saved_configs == [expected]
    assert config.load(config_file) == expected
    assert config_file.read_text().count("=") == 3


def test_pages_fit_phone_width_in_both_themes(start_gateway, provider, start_inspector, browser, tmp_path):
    gateway = start_gateway(fold=SMALL_FOLD_BUDGET)
    run_folded_session("chat", gateway, provider)
    config_file = tmp_path / "foldline.toml"
    config_file.write_text("[[redaction.rules]]\nname = 'ticket'\npattern = 'ACME-\\d+'\n")
    inspector = start_inspector(gateway.engine, config_file)
    browser.set_viewport_width(PHONE_WIDTH_PIXELS)
    themes_by_path = {
        "/inspect": "light",
        inspector.latest_conversation_path: "dark",
        "/inspect/settings": "light",
        "/inspect/report": "dark",
    }
    background_colors = set()
    for path, theme in themes_by_path.items():
        browser.get(f"{inspector.origin}{path}?token={OPERATOR_TOKEN}&lang=zh-CN&theme={theme}")
        assert browser.evaluate_expression("document.documentElement.scrollWidth") <= PHONE_WIDTH_PIXELS
        background_colors.add(browser.evaluate_expression("getComputedStyle(document.body).backgroundColor"))
    assert len(background_colors) == 2


def test_unsaved_settings_survive_language_switch_and_sign_in(engine, start_inspector, browser, tmp_path):
    config_file = tmp_path / "foldline.toml"
    inspector = start_inspector(engine, config_file)
    browser.get(f"{inspector.url}/settings?token={OPERATOR_TOKEN}")
    browser.select_element("[id='fold.budget']").send_keys("4321")
    browser.select_element("[data-add]").send_keys(Keys.ENTER)
    browser.press_keys("ticket", Keys.TAB, "ACME-1")
    browser.select_element(".menu summary").click()
    browser.select_element("a[lang=zh-TW]").click()
    browser.wait_until("document.documentElement.lang == 'zh-TW' && !document.querySelector('#draft').hidden")
    browser.delete_all_cookies()  # a restart ends the session likewise
    browser.get(f"{inspector.url}/settings?token={OPERATOR_TOKEN}")
    ActionChains(browser).double_click(browser.select_element(".primary")).perform()
    browser.wait_until("!!document.querySelector('.done') && !localStorage.length")

    rule = {"name": "ticket", "pattern": "ACME-1"}
    assert config.load(config_file) == config.parse_config({"fold": {"budget": 4321}, "redaction": {"rules": [rule]}})


def test_search_for_pasted_value_scrolls_to_hit(start_gateway, start_inspector, browser):
    gateway = start_gateway(redaction={"enabled": False})
    secret = generate_secret()
    agent = Agent("chat", gateway.url)
    for index in range(8):
        agent.send_message(f"{generate_text(300, index)} {secret if index == 7 else ''}")
    browser.get(f"{start_inspector(gateway.engine).url}?token={OPERATOR_TOKEN}")
    browser.press_keys("/", secret, Keys.ENTER)
    browser.wait_until("!!document.querySelector('.snippet .exposed')")
    assert secret not in browser.current_url + browser.page_source
    browser.press_keys("j", Keys.ENTER)
    browser.wait_until("scrollY > 0 && document.querySelector('.hit')?.getBoundingClientRect().bottom < innerHeight")
    assert secret not in browser.current_url + browser.page_source


def test_search_continues_without_click(start_gateway, start_inspector, browser, monkeypatch):
    monkeypatch.setattr(search, "_BATCH_TURNS", 1)
    monkeypatch.setattr(conversation_list, "_SEARCH_TIMEOUT_SECONDS", -1)
    gateway = start_gateway()
    for prompt in ("Other 0", "Walrus 1", "Other 2", "Walrus 3", "Other 4"):
        Agent("chat", gateway.url).send_message(prompt)
    browser.get(f"{start_inspector(gateway.engine).url}?token={OPERATOR_TOKEN}")
    browser.press_keys("/", "walrus", Keys.ENTER)
    browser.wait_until("!!document.querySelector('.snippet') && !document.querySelector('[rel=next]')")
    assert [snippet.text for snippet in browser.find_elements("css selector", ".snippet")] == ["Walrus 3", "Walrus 1"]
