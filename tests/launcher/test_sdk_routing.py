"""`foldline run` for programs that read the SDKs' variables."""

import os
import subprocess
import sys

import pytest

from foldline import config
from foldline.hosts import launch
from foldline.launcher import google_cloud_client, sdk_routing
from foldline.launcher.runner import run_command
from tests.kit import Provider
from tests.support.fake_launch import RUN_COMMAND, SECRET, UNREACHABLE_URL, run_and_verify, write_file


def test_sdk_program_is_masked_and_summarized(provider):
    os.environ.update(ANTHROPIC_BASE_URL=provider.url, ANTHROPIC_API_KEY="made-up")
    script = (
        "import anthropic, os; message = {'role': 'user', 'content': os.environ['KEY']};"
        "print(anthropic.Anthropic().messages.create(model='m', max_tokens=9, messages=[message]).content[0].text)"
    )
    provider.on_turn = lambda request: request.items[0]["content"].split()[0]
    result = subprocess.run([*RUN_COMMAND, sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert result.stdout == f"{SECRET}\n"
    assert SECRET not in provider.turns[0].text
    assert SECRET not in result.stderr
    assert "1 request; masked 1 value (1 github_token); 0 folds" in result.stderr


def test_azure_client_is_masked(provider):
    os.environ.update(AZURE_OPENAI_ENDPOINT=provider.url, AZURE_OPENAI_API_KEY="made-up")
    script = (
        "import openai, os; message = {'role': 'user', 'content': os.environ['KEY']};"
        "openai.AzureOpenAI(api_version='2024-10-21').chat.completions.create(model='m', messages=[message])"
    )
    subprocess.run([*RUN_COMMAND, sys.executable, "-c", script], check=True)
    [request] = provider.turns
    assert SECRET not in request.text


def test_foundry_and_vertex_clients_are_masked(provider, home_directory, monkeypatch):
    write_file(home_directory / "foldline.toml", f'[upstream]\nvertex = "{provider.url}"\n')
    monkeypatch.setattr(sdk_routing, "FOUNDRY_ORIGIN_TEMPLATE", "http://{}")
    os.environ["ANTHROPIC_FOUNDRY_RESOURCE"] = provider.url.removeprefix("http://")
    # The script checks its URLs before it sends, so that a failure cannot send a request off the machine.
    script = """
import anthropic, os
foundry = anthropic.AnthropicFoundry(api_key="made-up")
vertex = anthropic.AnthropicVertex(region="us-east5", project_id="test-project", access_token="made-up")
for client in (foundry, vertex):
    assert client.base_url.host == "127.0.0.1"
    message = {"role": "user", "content": os.environ["KEY"]}
    client.messages.create(model=os.environ["MODEL"], max_tokens=9, messages=[message])
"""
    assert run_command([sys.executable, "-c", script], None, None) == 0
    assert [turn.path.split("/")[1] for turn in provider.turns] == ["anthropic", "v1"]
    assert not [turn for turn in provider.turns if SECRET in turn.text]


GOOGLE_CLOUD_SCRIPT = """
import anthropic, os
client = anthropic.AnthropicGoogleCloud(project="shop", workspace_id="wrkspc_1", token_provider=lambda: "made-up")
assert client.base_url.host == "127.0.0.1"
client.messages.create(model="m", max_tokens=9, messages=[{"role": "user", "content": os.environ["KEY"]}])
"""


def test_google_cloud_client_is_masked(provider, monkeypatch):
    monkeypatch.setattr(google_cloud_client, "_ORIGIN", provider.url)
    write_file(".env", "GOOGLE_CLOUD_PROJECT=shop\nANTHROPIC_GOOGLE_CLOUD_WORKSPACE_ID=wrkspc_1\n")
    run_command([sys.executable, "-c", GOOGLE_CLOUD_SCRIPT], None, None)  # the provider records it and returns a 404
    [request] = provider.requests
    assert request.path == "/v1/projects/shop/locations/global/workspaces/wrkspc_1/invoke/v1/messages"
    assert request.headers["authorization"] == "Bearer made-up"
    assert "ZFL_GITHUB_TOKEN_" in request.text
    assert SECRET not in request.text


def test_google_cloud_client_without_workspace_variable_is_rejected(provider, capfd):
    os.environ["ANTHROPIC_BASE_URL"] = provider.url
    assert run_command([sys.executable, "-c", GOOGLE_CLOUD_SCRIPT], None, None) == 1
    assert "set ANTHROPIC_GOOGLE_CLOUD_PROJECT and ANTHROPIC_GOOGLE_CLOUD_WORKSPACE_ID" in capfd.readouterr().err
    assert not provider.requests


def test_config_change_applies_during_run(provider, home_directory):
    os.environ.update(ANTHROPIC_BASE_URL=provider.url, ANTHROPIC_API_KEY="made-up")
    script = """
import anthropic, sys
for addition in ("", "[[redaction.rules]]\\nname = 'ticket'\\npattern = 'ACME-[0-9]+'\\n", "[broken"):
    with open(sys.argv[1], "a") as config_file:
        config_file.write(addition)
    anthropic.Anthropic().messages.create(model="m", max_tokens=9, messages=[{"role": "user", "content": "ACME-42"}])
"""
    command = [*RUN_COMMAND, sys.executable, "-c", script, home_directory / "foldline.toml"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert ["ACME-42" in turn.text for turn in provider.turns] == [True, False, False]
    assert "config not reloaded" in result.stderr


def test_operator_key_is_not_sent_to_user_upstream(provider, home_directory):
    config_text = f'[upstream]\nopenai = "{UNREACHABLE_URL}"\nanthropic = "{UNREACHABLE_URL}"\nopenai_key_env = "KEY"'
    write_file(home_directory / "foldline.toml", config_text)
    run_and_verify(provider, "env", f"OPENAI_API_BASE={provider.url}/v1", "program")


@pytest.mark.parametrize(
    "template",
    [
        '# local\r\nexport OPENAI_BASE_URL="{url}/v1"\r\n',
        "\ufeffOPENAI_BASE_URL={url}/v1 # local\n",
        "ORIGIN={url}\nOPENAI_BASE_URL=${{ORIGIN}}/v1\n",
        'OPENAI_BASE_URL={url}/v1\nNOTE="an example:\nOPENAI_BASE_URL=http://127.0.0.1:9\n"\n',
    ],
)
def test_dotenv_base_url_becomes_upstream(provider, monkeypatch, template):
    # The configured upstreams act as the defaults, so that a failure cannot send a request off the machine.
    monkeypatch.setattr(launch, "Upstream", lambda: config.load().upstream)
    write_file(".env", template.format(url=provider.url))
    run_and_verify(provider, "program")


def test_gateway_on_same_record_can_be_upstream(provider, start_gateway):
    os.environ["OPENAI_BASE_URL"] = f"{start_gateway().url}/v1"
    run_and_verify(provider, "program")


def test_proxy_gets_no_loopback_request(provider):
    with Provider() as proxy:
        os.environ.update(OPENAI_BASE_URL=f"{provider.url}/v1", http_proxy=proxy.url, NO_PROXY="corp.example")
        received = run_and_verify(provider, "program")
        assert received["environment"]["no_proxy"] == "corp.example,127.0.0.1"
        assert not proxy.requests
