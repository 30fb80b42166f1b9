"""The prefix that a thinking signature is bound to."""

from ...bodies import get_blocks, get_head, normalize_value
from ...json_values import compute_digest
from ...signatures import create_signature, verify_signature
from .items import THINKING_TYPES


class SignedPrefix:
    """Digests of the head of `body` and of the blocks added so far."""

    def __init__(self, body):
        system_blocks, tools = get_head(body, include_deferred_tools=False)
        self._head_digest = compute_digest(system_blocks, sorted(map(compute_digest, tools)))
        self._thinking_digests = []
        self.content_digest = ""  # covers every block except thinking

    @classmethod
    def from_body(cls, body):
        """Return the prefix that ends after the last message of `body`."""
        prefix = cls(body)
        for message in body["messages"]:
            for block in get_blocks(message["content"]):
                prefix.add_block(message["role"], block)
        return prefix

    def add_block(self, role, block):
        if block["type"] in THINKING_TYPES:
            self._thinking_digests.append(compute_digest(block.get("signature") or block.get("data")))
            return
        if block["type"] == "compaction" and (claims := verify_signature(block.get("signature"), block.get("content"))):
            # The block has the digest of the messages that it replaced, so later thinking stays valid.
            self.content_digest = claims[0]
            return
        self.content_digest = compute_digest(self.content_digest, role, normalize_value(block))

    def sign_thinking(self, text):
        return create_signature(text, self._compute_digest(), self._thinking_digests[-1:], len(self._thinking_digests))

    def matches_claims(self, prefix_digest, previous_thinking_digests, previous_thinking_count):
        """Return whether a thinking block with these claims may come next.

        The oldest thinking blocks may be missing, but the remaining ones must be contiguous up to this block.
        """
        if prefix_digest != self._compute_digest():
            return False
        if not self._thinking_digests:
            return True
        return (
            self._thinking_digests[-1:] == previous_thinking_digests
            and len(self._thinking_digests) <= previous_thinking_count
        )

    def _compute_digest(self):
        return compute_digest(self._head_digest, self.content_digest)
