"""The bill and the savings of `foldline report`."""

import time

import pytest

from foldline.savings import compute_savings
from foldline.store import queries, transcripts
from tests.kit import Agent
from tests.support.inspector import SMALL_FOLD_BUDGET, run_folded_session

MODEL = "claude-sonnet-4-5"


def test_empty_record(run_cli):
    assert run_cli("report").stdout == "Nothing was recorded.\n"
    assert run_cli("report", "--json").parse_json()["values"] == []
    assert "--since needs a number and a unit" in run_cli("report", "--since", "soon").stderr


def test_each_breakdown_sums_to_cost_model(database_url, start_gateway, provider, run_cli):
    gateway = start_gateway(fold=SMALL_FOLD_BUDGET)
    run_folded_session("messages", gateway, provider)
    Agent("chat", gateway.url, model="unpriced").send_message("Hello")
    expected = compute_savings(gateway.config, queries.list_spending(gateway.store.get_tenant()))

    report = run_cli("report", "--json").parse_json()
    assert report["saved_tokens"] == expected.tokens
    assert report["saved_dollars"] == pytest.approx(expected.dollars, abs=1e-5)
    assert report["unpriced_tokens"] > 0
    for dimension in ("day", "project", "model", "key"):
        bills = [row["bill_dollars"] or 0 for row in report[f"by_{dimension}"]]
        assert sum(bills) == pytest.approx(expected.bill_dollars, abs=1e-5)


def test_since_splits_conversation(start_gateway, run_cli):
    gateway = start_gateway()
    agent = Agent("messages", gateway.url, model=MODEL)
    for age_seconds in (200_000, 90, 0):
        gateway.store.database.simulated_time = time.time() - age_seconds
        agent.send_message("Hello")
    turn_counts = [run_cli("report", "--json", "--since", age).parse_json()["turns"] for age in ("1min", "1d", "1w")]
    assert turn_counts == [1, 2, 3]


def test_report_follows_new_turns_projects_and_prices(start_gateway, home_directory, run_cli):
    gateway = start_gateway()
    agent = Agent("chat", gateway.url, model="local")
    agent.send_message("Hello")
    assert run_cli("report", "--json").parse_json()["bill_dollars"] is None
    agent.send_message("Again")
    assert run_cli("report", "--json").parse_json()["turns"] == 2
    transcripts.set_project(gateway.store.get_tenant(), gateway.reports[0].conversation, "/src/shop")
    assert run_cli("report", "--json").parse_json()["by_project"][0]["project"] == "/src/shop"
    (home_directory / "foldline.toml").write_text("[models.local]\ninput_price = 1000\n")
    assert run_cli("report", "--json").parse_json()["bill_dollars"] > 0
