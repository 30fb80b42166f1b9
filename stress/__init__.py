"""Foldline under faults and load. Each scenario takes `ScenarioOptions`, asserts, and returns its figures."""
