"""The report that `foldline replay` prints."""

from collections import Counter
from collections.abc import Iterable, Iterator

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from foldline.model_catalog import CACHE_READ_PRICE_RATIO, CACHE_WRITE_PRICE_RATIO, LONG_CACHE_WRITE_PRICE_RATIO
from foldline.plurals import format_count
from foldline.replay.chart import HIGHLIGHT_COLOR, VIEW_COLOR, render_chart
from foldline.replay.results import ConversationResult, ReplayResult

_MAX_WIDTH_COLUMNS = 88
_INDENT_COLUMNS = 2
_TABLE_GAP_COLUMNS = 3
_MAX_LISTED_FOLDS = 8
_MAX_LISTED_CAUSES = 3
_MIN_CENT_PRECISION_DOLLARS = 0.1  # smaller amounts are printed with four decimal digits


def print_report(console: Console, name: str, result: ReplayResult, hints: list[str]) -> None:
    """Print `result` for the input called `name`, followed by `hints`. Empty sections are omitted."""
    width = min(console.width, _MAX_WIDTH_COLUMNS)
    largest = max(result.conversations, key=_get_max_history_tokens)
    chart_heading = "Tokens in each request"
    if len(result.conversations) > 1:
        chart_heading += f", conversation {result.conversations.index(largest) + 1} (the largest)"
    sections: dict[str, Iterable[RenderableType]] = {
        f"Replay of {_replace_unprintable(name)}": _render_overview(result, largest),
        f"Masked: {format_count(sum(result.findings.values()), 'value')}": _render_findings(result),
        chart_heading: render_chart(largest, width - _INDENT_COLUMNS, ascii_only=console.options.ascii_only),
        f"Folded: {format_count(result.folds, 'time')}": _render_folds(result, largest),
        _format_cost_heading(result): _render_costs(result),
        "Next": map(Text, hints),
    }
    for heading, section in sections.items():
        if blocks := list(section):
            console.print(Text(heading, "bold"), width=width)
            for block in blocks:
                console.print(Padding.indent(block, _INDENT_COLUMNS), width=width)
            console.print()


def _get_max_history_tokens(conversation: ConversationResult) -> int:
    return max((turn.history_tokens for turn in conversation.turns), default=0)


def _replace_unprintable(text: str) -> str:
    """Make text from an input file safe to print, by replacing control characters."""
    return "".join(character if character.isprintable() else "?" for character in text)


def _create_table(headings: Iterable[str]) -> Table:
    """A column with an empty heading holds labels. The others hold numbers."""
    table = Table(box=None, pad_edge=False, padding=(0, 0, 0, _TABLE_GAP_COLUMNS), header_style="dim")
    for heading in headings:
        table.add_column(heading, justify="right" if heading else "left", overflow="fold")
    return table


def _render_overview(result: ReplayResult, largest: ConversationResult) -> Iterator[RenderableType]:
    summary = format_count(result.turns, "turn")
    if len(result.conversations) > 1:
        summary += f" in {len(result.conversations):,} conversations"
    if largest.model:
        summary += f", {_replace_unprintable(largest.model)}"
    if largest.trigger == "cost":
        summary += ", folding when it pays"
    elif largest.budget:
        summary += f", folding at {largest.budget:,} tokens"
    yield Text(summary)
    yield Text(
        "A simulation, offline through the real engine, with recorded replies and filler for summaries. Without "
        f"Foldline, the client's own compactions apply ({result.host_compactions:,} here).",
        "dim",
    )
    if result.skipped_shields:
        yield Text(f"Shields skipped, since they call a service: {', '.join(result.skipped_shields)}", HIGHLIGHT_COLOR)
    cause_counts = Counter(turn.cause for conversation in result.conversations for turn in conversation.unsent)
    for cause, turn_count in cause_counts.most_common(_MAX_LISTED_CAUSES):
        message = f"{format_count(turn_count, 'turn')} not sent, and in no figure below: {_replace_unprintable(cause)}"
        yield Text(message, HIGHLIGHT_COLOR)


def _render_findings(result: ReplayResult) -> Iterator[RenderableType]:
    if not result.findings:
        yield Text("No secrets or personal data were found, under these rules.", "dim")
        return
    counts = (Text.assemble((f"{count:,}", VIEW_COLOR), f" {kind}") for kind, count in result.findings.items())
    yield Text(", ").join(counts)
    yield Text("The provider gets a placeholder for each; replies get the real value back.", "dim")


def _render_folds(result: ReplayResult, largest: ConversationResult) -> Iterator[RenderableType]:
    if not result.folds:
        if largest.budget:
            yield Text("No request had enough to fold.", "dim")
        else:
            yield Text("Folding is off, or the model's window is not known.", "dim")
        return
    headings = ("conversation", "turn", "items folded", "tokens before", "tokens after")
    rows = [
        (number, fold.turn, fold.items_folded, fold.tokens_before, fold.tokens_after)
        for number, conversation in enumerate(result.conversations, 1)
        for fold in conversation.folds
    ]
    first_column = 0 if len(result.conversations) > 1 else 1
    table = _create_table(headings[first_column:])
    for row in rows[:_MAX_LISTED_FOLDS]:
        table.add_row(*(f"{value:,}" for value in row[first_column:]))
    yield table
    if len(rows) > _MAX_LISTED_FOLDS:
        yield Text(f"and {len(rows) - _MAX_LISTED_FOLDS:,} more, which --json lists", "dim")


def _format_cost_heading(result: ReplayResult) -> str:
    change_percent = round(100 * result.bill_ratio) - 100
    if not change_percent:
        return "Bill: the same"
    return f"Bill: {abs(change_percent)}% {'lower' if change_percent < 0 else 'higher'}"


def _render_costs(result: ReplayResult) -> Iterator[RenderableType]:
    if not result.without_foldline.input_tokens:
        return
    policies = (result.without_foldline, result.with_foldline, result.dropping_oldest)
    reused_count = result.identifiers_reused
    table = _create_table(["", "without Foldline", "with Foldline", "dropping oldest"])
    table.columns[2].style = f"bold {VIEW_COLOR}"
    table.add_row("largest request", *(f"{totals.largest_request_tokens:,}" for totals in policies))
    table.add_row("tokens sent", *(f"{totals.input_tokens:,}" for totals in policies))
    table.add_row("tokens billed", *(f"{totals.total_billed_tokens:,}" for totals in policies))
    if baseline_dollars := result.without_foldline.dollars:
        precision = 2 if baseline_dollars >= _MIN_CENT_PRECISION_DOLLARS else 4
        table.add_row("at list prices", *(f"${totals.dollars:,.{precision}f}" for totals in policies))
    if reused_count:
        missing_shares = (f"{totals.identifiers_missing / reused_count:.2%}" for totals in policies)
        table.add_row("identifiers missing", *missing_shares)
    if result.edit_targets:
        kept_shares = (f"{1 - totals.edit_targets_missing / result.edit_targets:.1%}" for totals in policies)
        table.add_row("edit targets kept", *kept_shares)
    yield table
    yield Text(
        f"Tokens are estimates. Billed: cache reads at {CACHE_READ_PRICE_RATIO}, cache writes at "
        f"{CACHE_WRITE_PRICE_RATIO} or {LONG_CACHE_WRITE_PRICE_RATIO}, output, summaries, and a re-read for each "
        "edit whose target was not kept.",
        "dim",
    )
    if result.recorded and result.recorded.dollars:
        yield Text(f"The turns that have recorded usage cost ${result.recorded.dollars:,.2f} by that usage.", "dim")
    if reused_count:
        yield Text(
            f"Missing: of {reused_count:,} file names, symbols and hashes that tool calls took from earlier turns, "
            "those no longer in the request. It is a proxy, not task success.",
            "dim",
        )
