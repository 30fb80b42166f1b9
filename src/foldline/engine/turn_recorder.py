"""The hook by which an API with server-side state stores that state together with a turn."""

from typing import Protocol

from foldline.pipeline.records import TurnStatus
from foldline.store import Transaction
from foldline.store.turn_writer import SavedTurn
from foldline.view.items import Item
from foldline.wire.codec import Json


class TurnRecorder(Protocol):
    def start_attempt(self, turn: SavedTurn) -> None:
        """Called after each save of the turn. A retry saves it again."""

    def finish_attempt(
        self, transaction: Transaction, turn: SavedTurn, status: TurnStatus, reply: Json, output: list[Item]
    ) -> None:
        """Called last in the transaction that records the end of an attempt."""
