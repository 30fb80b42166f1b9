"""The conversation that a handle identifies, with screening and masking under the current configuration."""

from collections.abc import Sequence

from msgspec.structs import replace

from foldline.engine.runtime import Runtime
from foldline.errors import FoldlineError, NotFound
from foldline.pipeline.screen import list_decision_keys, list_previous_nodes, screen_entries_locally
from foldline.pipeline.screen_state import PriorDecisions
from foldline.redact import MaskInput, apply_edits
from foldline.shields.quotations import carry_over_removals, contains_blocked_quotation
from foldline.store import Tenant, decisions, handles, queries
from foldline.view.history import History
from foldline.view.items import Item, create_item
from foldline.view.render import View
from foldline.view.state import Entry, Layout
from foldline.wire.parts import Part


class ToolContext:
    """The state of one tool call."""

    def __init__(self, runtime: Runtime, tenant: Tenant, handle: str) -> None:
        self.runtime = runtime
        self.tenant = tenant
        self.handle = handle
        self.conversation, self.api = handles.resolve_handle(tenant, handle)
        # Nodes that a remote shield has not judged. Only the engine can call one, so their text is withheld.
        self.unjudged_nodes: set[str] = set()
        self._masker = runtime.create_masker(tenant, tenant.load_secrets(self.conversation.id))
        self._block_decisions = decisions.load_family_blocks(tenant, self.conversation.family_id)

    def load_items(self, keys: Sequence[str]) -> list[Item]:
        try:
            return queries.load_items(self.tenant, self.api, keys)
        except KeyError:
            raise NotFound("the conversation was deleted") from None

    def mask_entries(self, entries: Sequence[Entry], items: Sequence[Item]) -> list[Entry]:
        """Mask `items` again. A recorded verdict stays unless unblocked, since this process may lack its shield."""
        shield_fingerprints = {shield.fingerprint for shield in self.runtime.shields}
        unblocked_nodes = {
            decision.node
            for decision in self._block_decisions
            if decision.is_unblocked and decision.shield_fingerprint in shield_fingerprints
        }
        items_by_key = {entry.key: item for entry, item in zip(entries, items, strict=True)}
        self._masker.read_questions(self.api, items)
        edits = self._masker.mask_items(self.api, list(items_by_key.values()))
        edits_by_key = dict(zip(items_by_key, edits, strict=True))
        return [
            replace(
                entry,
                edits=carry_over_removals(entry.edits, edits_by_key[entry.key]),
                verdict=None if entry.node in unblocked_nodes else entry.verdict,
            )
            for entry in entries
        ]

    def build_screened_view(self, history: History, entries: list[Entry], start_index: int, layout: Layout) -> View:
        """Screen the items from `start_index` on. New decisions hold for this tool call only, and are not stored."""
        shields = self.runtime.shields
        if not shields:
            return View(history, entries, layout)
        new_indices = list(range(start_index, len(entries)))
        previous_nodes = set(list_previous_nodes(history, new_indices))
        prior = PriorDecisions(
            by_key=decisions.load_decisions(self.tenant, list_decision_keys(history, new_indices, shields)),
            conversation_blocks=self._block_decisions,
            other_blocks=[decision for decision in self._block_decisions if decision.previous_node in previous_nodes],
        )
        result = screen_entries_locally(history, entries, new_indices, shields, prior)
        self.unjudged_nodes |= result.unjudged_nodes
        self._block_decisions += [
            decision
            for decision in result.decisions
            if decision.blocked_texts and decision not in self._block_decisions
        ]
        return View(history, result.entries, layout)

    def list_visible_parts(self, view: View, index: int) -> list[Part]:
        if view.history.nodes[index] in self.unjudged_nodes:
            return []
        return list(view.iter_parts([index]))

    def is_foldline_call(self, part: Part) -> bool:
        """Return whether `part` calls one of these tools. Hosts rename them, so the handle identifies the call."""
        return part.kind == "call" and self.handle in part.text

    def mask_query(self, query: str) -> str:
        """Mask only the values that the gateway restored in a reply. Masking others would confirm a guessed value."""
        restored_values = self._masker.secrets.restored_values
        if not restored_values:
            return query
        masker = self.runtime.create_text_masker(self.tenant)
        [edits] = masker.mask_texts([MaskInput(query, is_model_output=True)], restored_values).edits
        return apply_edits(query, [edit for edit in edits if edit.text in restored_values])

    def screen_and_mask_summary(self, summary: str) -> str:
        """Every local shield checks `summary`, whatever its `on` setting, since it replaces user and tool text."""
        summary = summary.strip()
        if not summary:
            raise FoldlineError("the summary is empty")
        for shield in self.runtime.shields:
            if shield.is_local and shield.matches_text(summary):
                raise FoldlineError(f"the shield `{shield.name}` objects to the summary")
        if contains_blocked_quotation(summary, self._block_decisions):
            raise FoldlineError("the summary quotes text that a shield blocked")
        item = create_item(self.api, self.api.create_message("assistant", summary))
        [item_edits] = self._masker.mask_items(self.api, [item])
        if not item_edits:
            return summary
        _, text_edits = item_edits[0]
        return apply_edits(summary, text_edits)

    def save_secrets(self) -> None:
        """Store the values of new placeholders, so that the gateway can restore them."""
        secrets = self._masker.secrets
        if secrets.unsaved:
            self.tenant.save_secrets(self.conversation.id, secrets.unsaved)
            self._masker.secrets = replace(secrets, unsaved={})
