"""The bill, the savings, the blocks and the exposure of each value, derived from the record outside any turn."""
