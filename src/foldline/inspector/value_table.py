"""A conversation's table of values, and the marks for what it sent unmasked."""

from collections.abc import Iterable

from foldline.inspector.comparison import Row
from foldline.redact import find_placeholders
from foldline.store import Tenant, report_queries
from foldline.store.analysis_records import ValueUse

VALUE_PAGE_SIZE = 50


class ValueTable:
    """Creating one blocks on the store."""

    def __init__(self, tenant: Tenant, conversation_id: str) -> None:
        self.uses = report_queries.list_conversation_values(tenant, conversation_id)  # by id
        self._masked_placeholders = tenant.load_secrets(conversation_id).values
        self._allowed_values = tenant.allowed_values.masked_texts
        self._first_turn_numbers: dict[str, int] = {}  # by the key of an exposed item, or the id of a fold
        self.exposed_turn_numbers: set[int] = set()
        for use in self.uses.values():
            self.exposed_turn_numbers.update(use.exposed_in.values(), (sent.turn_number for sent in use.exposures))
            for key, number in use.exposed_in.items():
                self._first_turn_numbers[key] = min(number, self._first_turn_numbers.get(key, number))
        self.exposed_count = sum(bool(use.exposures) for use in self.uses.values())

    def select_page(self, offset: int) -> list[tuple[str, ValueUse]]:
        return list(self.uses.items())[offset : offset + VALUE_PAGE_SIZE]

    def is_allowed(self, use: ValueUse) -> bool:
        return use.value in self._allowed_values

    def can_allow(self, use: ValueUse) -> bool:
        """Only a value that was masked with a placeholder can be allowed, and no private key of several lines."""
        if "\n" in use.placeholder:
            return False
        placeholders = find_placeholders(use.placeholder)
        return bool(placeholders) and placeholders[0] in self._masked_placeholders and not self.is_allowed(use)

    def select_exposed_rows(self, rows: Iterable[Row], turn_number: int) -> list[Row]:
        """Return the `rows` whose item or fold was sent with a value unmasked, in `turn_number` or before it."""

        def is_exposed(row: Row) -> bool:
            key = row.fold.id if row.fold else row.record_item.key if row.record_item else ""
            return row.state != "reply" and self._first_turn_numbers.get(key, turn_number + 1) <= turn_number

        return list(filter(is_exposed, rows))
