"""The `status` tool: the ranges of the view that `compress` accepts, and the results that `absorb` accepts."""

from collections.abc import Iterator
from itertools import groupby, pairwise, starmap

from foldline.fold import handoff
from foldline.tools.current_turn import CurrentTurn
from foldline.tools.pagination import select_page, split_pages
from foldline.tools.references import format_fold_range
from foldline.view.history import format_reference
from foldline.view.state import Fold

_TARGET_RANGE_COUNT = 30
_MIN_RANGE_TOKENS = 400  # a smaller range cannot pay for a summary and the fixed text of a fold
_MIN_SPLIT_TURN_TOKENS = 3000  # a shorter user turn is listed as one range
_MIN_SUMMARY_TOKENS = 100  # the space that a foldable range must leave for the model's summary
_REMOVABLE_PERCENT = 80  # a safe estimate of what a fold removes from a range, allowing for its ledger
_MAX_LISTED_RESULTS = 12
_PREVIEW_BYTES = 110
_MAX_PREVIEW_SOURCE_CHARS = 20 * _PREVIEW_BYTES
_MAX_KNOWN_THRESHOLD_TOKENS = 1 << 30  # a larger threshold means that the model's window is unknown


def format_status(turn: CurrentTurn, page_number: int) -> str:
    lines = [
        _format_header(turn),
        "Ranges, oldest first. `compress` takes one, or several in a row with whatever lies between them:",
        *_format_ranges(turn),
        *_format_large_results(turn),
    ]
    page, footer = select_page(split_pages("\n".join(lines)), page_number)
    return page + footer


def _format_header(turn: CurrentTurn) -> str:
    header = f"The context holds about {turn.view.token_count:,} tokens."
    if not turn.plan.settings.enabled:
        return f"{header} Folding is switched off."
    if turn.plan.limits.threshold < _MAX_KNOWN_THRESHOLD_TOKENS:
        return f"{header} Foldline folds it at about {turn.plan.limits.threshold:,}."
    return header


def _format_large_results(turn: CurrentTurn) -> Iterator[str]:
    references = sorted(turn.large_result_references, key=lambda reference: -turn.results[reference].token_count)
    if references:
        yield "Large results, for `absorb`:"
    for reference in references[:_MAX_LISTED_RESULTS]:
        position, token_count = turn.results[reference]
        parts = turn.context.list_visible_parts(turn.view, position.item_index)
        texts = [part.text for part in parts if part.kind == "result"]
        text = texts[position.part_index] if position.part_index < len(texts) else ""
        yield f"- result {reference}, {token_count:,} tokens: {_format_preview(text)}"


def _format_ranges(turn: CurrentTurn) -> Iterator[str]:
    view = turn.view
    folds = (*view.layout.folds, *turn.stored_turn.model_requests.folds)
    folds_by_index = {index: fold for fold in folds for index in view.get_fold_range(fold)}

    def classify_unit(unit: range) -> Fold | str:
        return folds_by_index.get(unit.start) or ("protected" if unit.start in turn.protected_indices else "foldable")

    for category, unit_group in groupby(starmap(range, pairwise(turn.plan.protection.unit_boundaries)), classify_unit):
        units = list(unit_group)
        indices = range(units[0].start, units[-1].stop)
        if isinstance(category, Fold):
            size = f"{turn.count_tokens(indices):,} tokens" if category in view.layout.folds else "just made"
            yield f"- fold {category.id} ({category.method}) of {format_fold_range(category)}, {size}"
        elif category == "protected":
            yield from _format_range(turn, "protected", indices)
        else:
            for foldable_indices in _merge_units(turn, units):
                label = "foldable" if _is_worth_folding(turn, foldable_indices) else "too small alone"
                yield from _format_range(turn, label, foldable_indices)


def _merge_units(turn: CurrentTurn, units: list[range]) -> list[range]:
    """Merge consecutive `units` into ranges of similar size, which start at a prompt where possible."""
    target_tokens = max(turn.view.token_count // _TARGET_RANGE_COUNT, _MIN_RANGE_TOKENS)
    mid_turn_tokens = max(2 * target_tokens, _MIN_SPLIT_TURN_TOKENS)
    end_index = units[-1].stop
    boundaries = [units[0].start]
    for unit in units:
        required_tokens = target_tokens if turn.history.items[unit.start].is_prompt else mid_turn_tokens
        preceding_tokens = turn.count_tokens(range(boundaries[-1], unit.start))
        if preceding_tokens >= required_tokens and turn.count_tokens(range(unit.start, end_index)) >= _MIN_RANGE_TOKENS:
            boundaries.append(unit.start)
    return list(starmap(range, pairwise([*boundaries, end_index])))


def _is_worth_folding(turn: CurrentTurn, indices: range) -> bool:
    """A fold may keep the text of users and hosts, so a range that is mostly such text is tested with a real fold."""
    token_count = turn.count_tokens(indices)
    if token_count < _MIN_RANGE_TOKENS:
        return False
    items = turn.history.items[indices.start : indices.stop]
    kept_tokens = sum(
        item.token_count for item in items if item.is_prompt or item.has_host_text or item.role == "system"
    )
    if token_count * _REMOVABLE_PERCENT // 100 - kept_tokens >= _MIN_RANGE_TOKENS:
        return True
    _, freed_tokens = turn.create_fold(indices, summary="")
    return freed_tokens >= _MIN_SUMMARY_TOKENS


def _format_range(turn: CurrentTurn, label: str, indices: range) -> Iterator[str]:
    """Yield the line for `indices`, unless none of its items is visible. The preview shows a prompt if there is one."""
    view = turn.view
    items = turn.history.items
    visible_indices = [index for index in indices if items[index].role != "reasoning" and view.get_masked_item(index)]
    if not visible_indices:
        return
    prompts_first = sorted(visible_indices, key=lambda index: not items[index].is_prompt)
    parts = (part for index in prompts_first for part in turn.context.list_visible_parts(view, index))
    texts = (text for part in parts if part.kind != "host" for text in handoff.format_transcript([part]))
    preview = _format_preview(next(texts, ""))
    first_reference = format_reference(turn.history.nodes[visible_indices[0]])
    last_reference = format_reference(turn.history.nodes[visible_indices[-1]])
    yield f"- {label} {first_reference} to {last_reference}, {turn.count_tokens(indices):,} tokens: {preview}"


def _format_preview(text: str) -> str:
    single_line = " ".join(text[:_MAX_PREVIEW_SOURCE_CHARS].split())
    pages = split_pages(single_line, _PREVIEW_BYTES) or [""]
    return f"{pages[0]}…" if len(pages) > 1 else pages[0]
