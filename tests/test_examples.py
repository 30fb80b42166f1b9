"""The examples and the code in docs/library.md, run as scripts against the scripted provider."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub.constants import HF_HUB_CACHE
from platformdirs import user_cache_dir

from foldline.config import Redaction
from foldline.ner import load_name_model
from tests.kit import Reply

PROJECT_DIRECTORY = Path(__file__).parents[1]
EMAIL_ADDRESS = "dana.reyes@northwind-freight.com"
EMAIL_PATTERN = re.compile(r"[\w.-]+@[\w.-]+\w")  # also matches an address's placeholder


def run_script(provider, script, working_directory, **variables):
    """Run `script` with a cleared environment, check that it exits cleanly, and return its output."""
    environment = {
        "HOME": str(working_directory),
        "FOLDLINE_HOME": str(working_directory / "foldline"),
        "OPENAI_BASE_URL": f"{provider.url}/v1",
        "ANTHROPIC_BASE_URL": provider.url,
        "OPENAI_API_KEY": "made-up-key",
        "ANTHROPIC_API_KEY": "made-up-key",
        "LANGSMITH_TRACING": "false",
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
        "OTEL_SDK_DISABLED": "true",
        "PYDANTIC_AI_NO_BANNER": "1",
        "PYTHONWARNINGS": "ignore",  # frameworks warn when a model is about to be retired
        **variables,
    }
    result = subprocess.run(
        [sys.executable, script], cwd=working_directory, env=environment, capture_output=True, text=True, timeout=120
    )
    assert result.stderr == ""
    assert result.returncode == 0
    return result.stdout


@pytest.mark.parametrize("example", sorted(PROJECT_DIRECTORY.glob("examples/with_*.py")), ids=lambda path: path.stem)
def test_example_runs_tool_loop_across_fold(provider, example, tmp_path):
    provider.enqueue_replies(*(Reply(calls=[("read_log", {"page": page})]) for page in range(1, 9)))
    provider.on_turn = lambda request: f"It was {EMAIL_PATTERN.search(request.last_item_text)[0]}."

    output = run_script(provider, example, tmp_path)

    expected_lines = [f"It was {EMAIL_ADDRESS}.", "folded: True", "masked: True", "history unchanged: True"]
    assert output.splitlines() == expected_lines
    assert provider.summaries
    assert "page 1, line 40" not in provider.turns[-1].text
    assert "page 8, line 40" in provider.turns[-1].text
    assert not any(EMAIL_ADDRESS in request.text for request in provider.requests)
    assert not list(tmp_path.iterdir())


def test_support_agent_discloses_no_personal_value(provider, tmp_path):
    def resolve_ticket(request):
        customer = json.loads(request.body["messages"][-1]["content"])
        arguments = {"reply": f"Dear {customer['name'].split()[0]}, it is on its way.", "ship_to": customer["address"]}
        return Reply(calls=[("final_result", arguments)])

    provider.enqueue_replies(Reply(calls=[("get_customer", {})]))
    provider.on_turn = resolve_ticket
    load_name_model(Redaction().person_model)  # downloads it, so that the script needs no network
    variables = {"HF_HUB_CACHE": HF_HUB_CACHE, "XDG_CACHE_HOME": user_cache_dir(), "OTEL_SDK_DISABLED": "false"}

    output = run_script(provider, PROJECT_DIRECTORY / "examples/support_agent.py", tmp_path, **variables)

    spans_text, _, resolution_text = output.partition("Resolution: ")
    expected = {"reply": "Dear Dana, it is on its way.", "ship_to": "12 Alder Road, Portland, OR 97205"}
    assert json.loads(resolution_text) == expected
    assert "foldline.request" in spans_text
    assert "Dear ZFL_PERSON_" in spans_text
    assert "Invoice 1042 for ZFL_PERSON_" in provider.turns[0].text
    disclosed_text = "".join([spans_text, *(request.text for request in provider.requests)])
    personal_values = (
        r"(?i)\b(?:dana|reyes|tobias|lindqvist|northwind|alder|portland|97205|1984-03-07|C-88412|000123456789)\b"
    )
    assert re.findall(personal_values, disclosed_text) == []
    assert "JVBER" not in disclosed_text  # the start of a PDF in base64


def test_library_manual_code_runs(provider, tmp_path):
    manual_text = (PROJECT_DIRECTORY / "docs/library.md").read_text()
    code_blocks = re.findall(r"^```python\n(.*?)^```", manual_text, re.DOTALL | re.MULTILINE)
    script = tmp_path / "manual.py"
    script.write_text("\n".join(code_blocks))

    run_script(provider, script, tmp_path)

    assert len(code_blocks) > 5
    assert len(provider.turns) > 5
    assert not any(re.search(r"northwind|EMP-\d|ZEBRA", request.text) for request in provider.requests)
