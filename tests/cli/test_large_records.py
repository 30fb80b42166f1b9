"""The commands that work through a whole record: their batches, their progress bars and their interruption."""

import json
import os
import sys

import pytest

from foldline.report import analyzer, workers
from foldline.store import deletion, exporter, importer
from tests.kit import Agent, generate_secret
from tests.support.record import count_rows


@pytest.fixture
def gateway(start_gateway):
    """A gateway whose record has three conversations, which share a message with a token."""
    gateway = start_gateway()
    for index in range(3):
        agent = Agent("chat", gateway.url)
        agent.send_message(f"Task {index}")
        agent.send_message(f"Use {generate_secret()}")
    return gateway


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_is_shown_on_terminal_only(gateway, run_cli, monkeypatch, tmp_path, is_terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("FOLDLINE_SECRET", raising=False)
    export_path = tmp_path / "export.jsonl"
    request_path = tmp_path / "request.json"
    request_path.write_text(json.dumps({"model": "gpt-5", "messages": [{"role": "user", "content": "Hello."}]}))
    for description, *arguments in (
        ("Analyzing", "report", "--json"),
        ("Exporting", "export", "-o", export_path),
        ("Importing", "import", export_path),
        ("Encrypting", "rotate-secret"),
        ("Pruning", "prune", "--older-than", "0s"),
        ("Replaying", "replay", request_path, "--json"),
    ):
        result = run_cli(*arguments)
        assert result.exit_code == 0
        assert description not in result.stdout
        assert description in result.stderr if is_terminal else not result.stderr


def test_export_does_not_depend_on_batch_size(database_url, gateway, run_cli, monkeypatch):
    expected_export = run_cli("export").stdout
    assert expected_export.count(f"Use {generate_secret()}") == 1
    monkeypatch.setattr(exporter, "_BATCH_TURNS", 1)
    assert run_cli("export").stdout == expected_export


@pytest.mark.parametrize("batch_bytes", [1, 1 << 20])
@pytest.mark.parametrize(("original", "replacement"), [('"item": "', '"item": "x'), ('"turns": [', '"turns": ')])
def test_import_keeps_lines_before_invalid_one(
    gateway, run_cli, monkeypatch, tmp_path, batch_bytes, original, replacement
):
    monkeypatch.setattr(importer, "_BATCH_BYTES", batch_bytes)
    lines = run_cli("export").stdout.splitlines(keepends=True)
    run_cli("prune", "--older-than", "0s")
    path = tmp_path / "export.jsonl"
    path.write_text("".join([*lines[:2], lines[2].replace(original, replacement), *lines[3:]]))
    assert "line 3 is not" in run_cli("import", path).stderr
    assert count_rows()["conversations"] == 1

    path.write_text("".join([*lines[:3], *lines[2:]]))  # with a repeated line
    counts = run_cli("import", path, "--json").parse_json()
    assert (counts["added"], counts["unchanged"]) == (2, 2)
    assert count_rows()["turns"] == 6


def test_interrupted_prune_keeps_other_conversations_whole(gateway, run_cli, monkeypatch):
    monkeypatch.setattr(deletion, "_TURNS_PER_TRANSACTION", 1)

    def interrupt_after_first_batch(completed, total):
        if completed:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        deletion.prune_conversations(gateway.store, float("inf"), on_progress=interrupt_after_first_batch)
    assert [entry["subject"] for entry in run_cli("audit", "--json").parse_json()] == ["conversations: 1"]
    remaining_rows = run_cli("history", "--json").parse_json()
    assert [generate_secret() in run_cli("show", row["id"]).stdout for row in remaining_rows] == [True, True]


def test_worker_processes_give_same_report(gateway, run_cli, monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 2)
    monkeypatch.setattr(workers, "_MIN_PARALLEL_BATCHES", 1)
    monkeypatch.delattr(analyzer.Analyzer, "_iter_value_uses")  # in this process only
    report = run_cli("report", "--json").parse_json()
    assert report["turns"] == 6
    assert [(value["conversations"], value["sent_unmasked"]) for value in report["values"]] == [(3, False)]
