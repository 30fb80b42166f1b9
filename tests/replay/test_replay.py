import json
import socket
import subprocess
import sys
from contextlib import closing
from itertools import pairwise

import pytest
from typer.testing import CliRunner

from foldline.cli.replay import app
from foldline.config import Config, Fold
from foldline.errors import FoldlineError
from foldline.hosts.transcripts import read_recordings
from foldline.replay import create_scratch_store, example, replay_recordings
from foldline.store import queries
from tests.kit import (
    build_assistant_message,
    build_body,
    build_tool_round,
    build_user_message,
    generate_secret,
    generate_text,
)


def run_replay(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def run_replay_json(*arguments):
    return json.loads(run_replay("--json", *arguments))


@pytest.fixture
def write_jsonl(tmp_path):
    def write_rows(*rows, name="requests.jsonl"):
        path = tmp_path / name
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    return write_rows


@pytest.fixture
def write_config(tmp_path):
    def write_text(text):
        """Return the command-line option that selects the written file."""
        path = tmp_path / "foldline.toml"
        path.write_text(text)
        return f"--config={path}"

    return write_text


def build_long_body(api, last_command=None, **fields):
    """The first result has an identifier and a secret. After 12 large results, the last call uses both."""
    secret = generate_secret()
    first_round = build_tool_round(api, ("read", {"path": "notes.txt"}, f"Call parse_manifest_header with {secret}"))
    large_rounds = [
        build_tool_round(api, ("read", {"path": f"part{number}.txt"}, generate_text(600, number)))
        for number in range(12)
    ]
    command = last_command or f"run parse_manifest_header {secret}"
    last_round = build_tool_round(api, ("bash", {"command": command}, "ok"))
    items = ["Go", first_round, *large_rounds, last_round, build_assistant_message(api, "Done.")]
    return build_body(api, items, **fields)


def test_example_is_masked_and_folded_at_lower_cost(home_directory):
    result = run_replay_json()
    report = run_replay()
    assert result["findings"] == {
        "email": 5,
        "aws_access_key": 1,
        "github_token": 1,
        "stripe_key": 1,
        "url_password": 1,
    }
    assert result["folds"] >= 2
    assert result["with_foldline"]["billed_tokens"] < 0.75 * result["without_foldline"]["billed_tokens"]
    assert max(turn["view_tokens"] for turn in result["conversations"][0]["turns"]) <= example.BUDGET_TOKENS
    assert report.count("▲") == result["folds"] + 1
    assert "% lower" in report
    assert "compactions" in report
    assert max(map(len, report.splitlines())) <= 80
    assert not home_directory.exists()


def test_password_masked_in_current_turn_is_not_counted_as_missing():
    assert run_replay_json()["with_foldline"]["identifiers_missing"] == 0


def test_json_output_is_deterministic():
    assert run_replay("--json") == run_replay("--json")


def test_report_uses_ascii_on_ascii_terminal(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    process = subprocess.run([sys.executable, "-m", "foldline", "replay"], capture_output=True, text=True, check=True)
    assert "###" in process.stdout
    assert not process.stderr


def test_cost_follows_common_prefix(api, write_jsonl, write_config):
    config_option = write_config(
        'fold.method = "digest"\n[models."m"]\ninput_price = 2\ncache_read_price = 1\ncache_write_price = 3'
    )
    result = run_replay_json(write_jsonl(build_long_body(api, model="m", stream=True)), "--budget", 3000, config_option)
    [conversation] = result["conversations"]
    turns = conversation["turns"]
    assert conversation["api"] == api
    assert conversation["budget"] == 3000
    assert len(turns) == 15
    assert conversation["folds"]
    assert [fold["turn"] for fold in conversation["folds"]] == [turn["turn"] for turn in turns if turn["event"]]
    assert all(fold["tokens_before"] > 3000 > fold["tokens_after"] for fold in conversation["folds"])
    for previous_turn, turn in pairwise(turns):
        if turn["event"]:
            assert turn["cached_tokens"] < 200
        else:
            assert turn["cached_tokens"] == previous_turn["view_tokens"]

    history_sizes = [turn["history_tokens"] for turn in turns]
    expected_tokens = round(0.1 * sum(history_sizes[:-1]) + 1.25 * history_sizes[-1])
    assert result["without_foldline"]["billed_tokens"] == expected_tokens
    read_tokens = sum(turn["cached_tokens"] for turn in turns)
    written_tokens = sum(turn["view_tokens"] for turn in turns) - read_tokens
    assert result["with_foldline"]["billed_tokens"] == round(0.1 * read_tokens + 1.25 * written_tokens)
    assert result["with_foldline"]["input_dollars"] == pytest.approx((read_tokens + 3 * written_tokens) / 1e6)
    assert result["dropping_oldest"]["largest_request_tokens"] <= 3000


def test_policies_agree_when_nothing_is_folded(api, write_jsonl):
    path = write_jsonl(build_body(api, ["Hello", build_assistant_message(api, "Hi."), "More"], model="unheard-of"))
    result = run_replay_json(path)
    assert result["with_foldline"] == result["without_foldline"]
    assert result["dropping_oldest"] == result["without_foldline"]
    assert result["turns"] == 2
    assert result["folds"] == 0
    assert result["findings"] == {}
    assert result["with_foldline"]["input_dollars"] is None
    assert result["conversations"][0]["budget"] is None
    assert "Bill: the same" in run_replay(path)
    assert "$" not in run_replay(path)


def test_folded_or_masked_identifier_is_present_and_dropped_one_is_missing(api, write_jsonl):
    result = run_replay_json(write_jsonl(build_long_body(api)), "--budget", 3000)
    assert result["identifiers_reused"] == 2
    assert result["dropping_oldest"]["identifiers_missing"] == 2
    assert result["with_foldline"]["identifiers_missing"] == 0


def test_identifier_lost_by_fold_is_missing(write_jsonl):
    identifiers = " ".join(f"handler_{number}_{number * 7919 % 1000}" for number in range(400))
    request = build_long_body("chat", last_command=identifiers)
    request["messages"][2]["content"] = identifiers
    result = run_replay_json(write_jsonl(request), "--budget", 4000)
    assert result["identifiers_reused"] == 400
    assert 0 < result["with_foldline"]["identifiers_missing"] < 400


def test_output_has_no_secret_or_conversation_text(api, write_jsonl):
    path = write_jsonl(build_long_body(api))
    assert run_replay_json(path)["findings"] == {"github_token": 1}
    for output in run_replay(path, "--budget", 3000), run_replay(path, "--budget", 3000, "--json"):
        assert "github_token" in output
        assert generate_secret()[4:12] not in output
        assert "parse_manifest" not in output


def test_markup_and_control_characters_in_names_are_printed_as_text(write_jsonl):
    report = run_replay(write_jsonl(build_body("chat", ["Hi"], model="[/x]\x1b[2J"), name="[bold]a.json"))
    assert "[bold]a.json" in report
    assert "[/x]?[2J" in report
    assert "\x1b" not in report


def test_configured_upstream_store_and_remote_shields_are_not_used(
    provider, write_jsonl, write_config, home_directory, tmp_path, monkeypatch
):
    config_option = write_config(f"""
        upstream.openai = "{provider.url}/v1"
        store.url = "sqlite:///{tmp_path / "elsewhere.db"}"
        fold.method = "native_first"
        shields = [
            {{name = "guard", kind = "ai_guard", url = "{provider.url}"}},
            {{name = "subject", kind = "topic", model = "m", prompt = "Only code."}},
        ]""")
    connections = []
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: connections.append(address))
    result = run_replay_json(write_jsonl(build_long_body("chat")), config_option, "--budget", 3000)
    assert result["folds"]
    assert result["skipped_shields"] == ["guard", "subject"]
    assert not connections
    assert not provider.requests
    assert not home_directory.exists()
    assert not (tmp_path / "elsewhere.db").exists()


def test_local_rules_and_shields_apply(api, write_jsonl, write_config):
    config_option = write_config(r"""
        redaction.rules = [{name = "ticket", pattern = 'ACME-\d{6}'}]
        shields = [{name = "codes", kind = "pattern", pattern = 'ZEBRA-\d+'}]""")
    path = write_jsonl(
        build_body(
            api,
            [
                "See ACME-123456",
                build_assistant_message(api, "Yes."),
                "ZEBRA-1",
                build_assistant_message(api, "No."),
                "Then on",
            ],
        )
    )
    result = run_replay_json(path, config_option)
    assert result["findings"] == {"ticket": 1}
    assert result["conversations"][0]["unsent"] == [{"turn": 2, "cause": "blocked by the shield `codes`"}]
    assert [turn["turn"] for turn in result["conversations"][0]["turns"]] == [1, 3]
    assert "1 turn not sent" in run_replay(path, config_option)


def test_oversized_turn_is_reported_and_not_billed(write_jsonl, write_config):
    arguments = (
        write_jsonl(build_body("chat", [generate_text(9000)], model="m")),
        write_config("models.m.window = 2000"),
    )
    result = run_replay_json(*arguments)
    assert "does not fit" in result["conversations"][0]["unsent"][0]["cause"]
    assert result["without_foldline"]["billed_tokens"] == 0
    assert "Bill" not in run_replay(*arguments)


def test_each_conversation_has_its_own_cache_and_findings(write_jsonl):
    bodies = [
        build_body("chat", [f"{prefix} {generate_secret()}", build_assistant_message("chat", "Yes."), "Go"])
        for prefix in ("A", "B")
    ]
    result = run_replay_json(write_jsonl(*bodies))
    assert [conversation["turns"][0]["cached_tokens"] for conversation in result["conversations"]] == [0, 0]
    assert result["turns"] == 4
    assert result["findings"] == {"github_token": 2}


def test_open_option_serves_scratch_record_with_recorded_replies(api, write_jsonl, monkeypatch, home_directory):
    inspected_stores = []

    def inspect_store(config, store):
        inspected_stores.append(store)
        [summary] = queries.list_conversations(store.get_tenant())
        _, reply_items = queries.load_turn(store.get_tenant(), summary.latest_turn_id)
        assert not store.is_durable
        assert summary.turn_count == 15
        assert summary.fold_count > 0
        assert b"Done." in reply_items[0].raw

    monkeypatch.setattr("foldline.cli.replay.serve_inspector", inspect_store)
    run_replay(write_jsonl(build_long_body(api)), "--budget", 3000, "--open")
    assert len(inspected_stores) == 1


def test_summary_requests_are_billed(api, write_jsonl):
    recordings = read_recordings(write_jsonl(build_long_body(api)))
    prompts = []

    def write_summary(prompt):
        prompts.append(prompt)
        return "## Goal\nRead on."

    with closing(create_scratch_store()) as store:
        result = replay_recordings(recordings, Config(fold=Fold(budget=3000, prefetch=False)), store, write_summary)
    assert result.folds > 0
    assert len(prompts) == result.folds
    assert result.with_foldline.input_tokens > sum(turn.view_tokens for turn in result.conversations[0].turns) + 1000


def test_damaged_transcript_line_is_skipped_and_reported(write_jsonl):
    rows = [{"type": role, "message": {"content": role}} for role in ("user", "assistant") * 2]
    path = write_jsonl(*rows)
    expected_output = run_replay(path, "--json")
    lines = path.read_text().splitlines()
    path.write_text("\r\n".join([*lines[:2], lines[2][:20], "", *lines[2:], lines[0][:9]]))
    result = CliRunner().invoke(app, [str(path), "--json"])
    assert result.stdout == expected_output
    assert json.loads(expected_output)["turns"] == 2
    assert result.stderr.count("skipped") == 1
    assert "line 3" in result.stderr


def format_nested_body(depth):
    user_message = json.dumps(build_user_message("chat", "Hi"))
    return f'{{"messages": [{user_message}, {{"role": "assistant", "x": {"[" * depth}{"]" * depth}}}]}}'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "cannot read"),
        ("", "no turn"),
        ('{"messages": [{"role": "system", "content": "Be brief."}]}', "no turn"),
        ("order,total\n1,2\n", "line 1"),
        ('{"prompt": "Hi"}', "expected a Claude Code transcript"),
        ('{"input": "One"}\n{"input": "Two",}\n{"input": "Three"}\n', "line 2"),
        ('{"input": "One"}\n{"input": "Two",}\n', "line 2"),
        pytest.param(format_nested_body(700), "nested", id="deep"),
    ],
)
def test_invalid_input_error_names_cause(tmp_path, text, cause):
    if text is not None:
        (tmp_path / "input").write_text(text)
    with pytest.raises(FoldlineError, match=cause):
        run_replay(tmp_path / "input")


def test_directory_is_totalled_and_other_files_are_skipped(tmp_path, write_jsonl):
    (tmp_path / "project").mkdir()
    paths = [write_jsonl(build_long_body("chat"), name=name) for name in ("a.jsonl", "project/b.jsonl")]
    (tmp_path / "other.jsonl").write_text("order,total\n")
    process = CliRunner().invoke(app, [str(tmp_path), "--json", "--budget=3000"])
    result = json.loads(process.stdout)
    single_result = run_replay_json(paths[0], "--budget=3000")
    assert result["conversations"] == single_result["conversations"] * 2
    assert result["with_foldline"]["billed_tokens"] == 2 * single_result["with_foldline"]["billed_tokens"]
    assert "Replaying" not in process.stderr  # progress is for a terminal only
    assert "other.jsonl" in process.stderr


def test_loss_is_shown_as_loss(write_jsonl):
    assert "% higher" in run_replay(write_jsonl(build_long_body("messages")), "--budget", 7000)


@pytest.mark.parametrize("name", ["long-1", "long-2", "long-3"])
def test_long_transcripts_cost_less_than_host_compaction_and_keep_identifiers(data_directory, name):
    result = run_replay_json(data_directory / "transcripts" / "claude-code" / f"{name}.jsonl")
    folded_totals = result["with_foldline"]
    assert result["host_compactions"]
    assert folded_totals["dollars"] < result["without_foldline"]["dollars"]
    assert folded_totals["edit_targets_missing"] <= 0.05 * result["edit_targets"]
    assert folded_totals["identifiers_missing"] <= 0.004 * result["identifiers_reused"]
    assert folded_totals["dollars"] < result["dropping_oldest"]["dollars"]


@pytest.mark.parametrize(
    ("file_name", "turn_count"), [("codex/short.jsonl", 21), ("chat/swe-agent.json", 14), ("chat/airline.jsonl", 611)]
)
def test_other_real_recordings_replay_every_turn(data_directory, file_name, turn_count):
    result = run_replay_json(data_directory / "transcripts" / file_name, "--budget", 4000)
    assert sum(len(conversation["turns"]) for conversation in result["conversations"]) == turn_count
    assert result["folds"]
