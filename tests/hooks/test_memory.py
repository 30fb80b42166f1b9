"""The earlier statements that a block recalls."""

import re

from tests.support.fake_host import append_config, create_fake_host, get_section_text


def test_memory_is_dated_relevant_and_per_conversation_by_default(host, project_directory, run_cli):
    same_project_host = create_fake_host(host.name, project_directory, "other", "2026-01-02")
    same_project_host.add_turn("Never round invoice totals.").run_hook("Stop")
    other_directory = project_directory.parent / "elsewhere"
    other_directory.mkdir()
    create_fake_host(host.name, other_directory, "third").add_turn("Always email the invoice.").run_hook("Stop")
    host.add_turn("Don't use floats for invoices. Use Decimal instead.").add_turn("Never touch the logo colours.")
    host.date = "2026-03-09"
    host.add_filler_turns(5).add_turn("Now write the invoice exporter.")

    recalled = get_section_text(host.run_hook(), "recalled")
    assert recalled.strip() == "- (2026-03-04, user) Don't use floats for invoices. Use Decimal instead."

    append_config("[rebuild]\nproject_memory = true")
    recalled = get_section_text(host.run_hook(), "recalled")
    assert re.search(r"\(2026-01-02, user, conversation \w{8}\) Never round invoice totals", recalled)
    assert "email" not in recalled
    assert "logo" not in recalled

    explanation = run_cli("rebuild", "--transcript", host.path, "--explain", "--budget", 600).stdout
    assert re.search(r"kept +requests +Now write.*\n +why: the latest request", explanation)
    assert re.search(r"dropped +recalled .*\n +why: relevance [\d.]+, but there is no room", explanation)


def test_long_decision_is_recalled_among_terse_prompts(claude_code):
    decision = "We use the quokka serializer, never pickle, because the workers run on machines that we do not control."
    claude_code.add_turn(decision).add_filler_turns(30).add_turn("Now write the serializer for the cache.")
    assert get_section_text(claude_code.run_hook(), "recalled").strip() == f"- (2026-03-04, user) {decision}"
