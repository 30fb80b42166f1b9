"""A request as items, the decisions stored for each item, and the view rendered from both. No I/O."""
