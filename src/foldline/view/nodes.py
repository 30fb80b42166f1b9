"""The hash chain that gives each listed item its node. Nodes are part of the stored format."""

from collections.abc import Iterable
from hashlib import sha256

from foldline.view.items import Item
from foldline.wire import ApiAdapter

FIELD_NODE_PREFIX = "."
_LEADING_NODE_PREFIX = "#"
HEAD_NODE_PREFIXES = (FIELD_NODE_PREFIX, _LEADING_NODE_PREFIX)

_NODE_HEX_DIGITS = 32


def compute_nodes(api: ApiAdapter, items: Iterable[Item], previous_node: str = "") -> list[str]:
    """Return the nodes of `items`, which follow `previous_node` or, without it, start a history."""
    nodes: list[str] = []
    is_head = not previous_node
    chain_node = previous_node or api.name  # The last node that is not a reasoning item's.
    last_node = chain_node
    for item in items:
        if is_head:
            if item.role == "system" or (item.role == "other" and item.defines_tools):
                nodes.append(f"{_LEADING_NODE_PREFIX}{len(nodes)}")
                continue
            is_head = False
        if item.role == "reasoning":
            last_node = hash_node(last_node, item.identity)
        else:
            memo = item.node_memo  # Read once, because another thread may replace it.
            if memo[0] != chain_node:
                memo = (chain_node, hash_node(chain_node, item.identity))
                item.node_memo = memo
            last_node = chain_node = memo[1]
        nodes.append(last_node)
    return nodes


def compute_remaining_nodes(api: ApiAdapter, items: list[Item], known_nodes: list[str]) -> list[str]:
    """Return the nodes of `items` that follow `known_nodes`, which include the nodes of all fields."""
    start = len(known_nodes)
    while start and items[start - 1].role == "reasoning":  # No later node depends on a reasoning item's.
        start -= 1
    if start and not known_nodes[start - 1].startswith(HEAD_NODE_PREFIXES):
        return compute_nodes(api, items[start:], known_nodes[start - 1])[len(known_nodes) - start :]
    field_count = sum(node.startswith(FIELD_NODE_PREFIX) for node in known_nodes)
    return compute_nodes(api, items[field_count:])[len(known_nodes) - field_count :]


def hash_node(previous_node: str, identity: str) -> str:
    return sha256((previous_node + identity).encode()).hexdigest()[:_NODE_HEX_DIGITS]
