"""The stages of a turn. Each takes immutable values and returns new ones; the engine does all I/O between them.

In execution order: `reuse`, `mask`, `screen`, `layout`, `compaction`, `notes`, `render`, and `retry` after an error.
"""
