"""A config file that is empty or half written is not applied, and the operator is told."""

import threading
import time

import httpx2

from tests.kit import Agent, get_http_client
from tests.support.record import CODES_SHIELD

BANNER_TEXTS = {"en-US": "was rejected", "zh-CN": "被拒绝", "zh-TW": "遭到拒絕"}


def is_shield_active(gateway):
    return "x-foldline-blocked" in Agent("chat", gateway.url).send_message("ZEBRA-1").headers


def is_reported_in_metrics(gateway):
    return "\nfoldline_config_reload_rejected 1" in get_http_client().get(f"{gateway.url}/metrics").text


def test_empty_and_half_written_files_are_rejected(start_gateway_process, provider, run_cli):
    gateway = start_gateway_process(shields=[CODES_SHIELD])
    upstream_text = f"[upstream]\nopenai = '{provider.url}/v1'\n"
    shield_text = "[[shields]]\nname = 'codes'\nkind = 'pattern'\npattern = 'ZEBRA'\n"
    with httpx2.Client(trust_env=False, follow_redirects=True) as browser:
        browser.get(gateway.inspector_url)
        for text in ("", "# only a comment\n"):
            gateway.config_file.write_text(text)
            assert is_reported_in_metrics(gateway)  # checked first, so that no turn can go to a default upstream
            assert is_shield_active(gateway)
        assert "the file has no settings" in " ".join(run_cli("doctor").stdout.split())
        for language, expected_text in BANNER_TEXTS.items():
            assert expected_text in browser.get(f"{gateway.url}/inspect", params={"lang": language}).text

        gateway.config_file.write_text(upstream_text)
        writer = threading.Timer(0.3, gateway.config_file.write_text, [upstream_text + shield_text])
        writer.start()
        assert is_shield_active(gateway)
        writer.join()
        time.sleep(1)

        assert not is_reported_in_metrics(gateway)
        assert "reload-banner" not in browser.get(f"{gateway.url}/inspect").text
    assert "rejected" not in run_cli("doctor").stdout
    assert not provider.requests
