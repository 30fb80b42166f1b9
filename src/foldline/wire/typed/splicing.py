"""Index mapping for the blocks or items of a corrected reply, which follow those that the client has received."""


class IndexSplicer:
    """Assigns consecutive indices, from `first_index` on, to the upstream's indices that are kept."""

    def __init__(self, first_index: int = 0) -> None:
        self.first_index = first_index
        self.client_indices: dict[int, int] = {}  # By the upstream's index.

    def add_index(self, upstream_index: int) -> int:
        return self.client_indices.setdefault(upstream_index, self.first_index + len(self.client_indices))
