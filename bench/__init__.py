"""Benchmarks. `python -m bench` compares the gateway with its peers; docs/benchmarks.md describes the method."""
