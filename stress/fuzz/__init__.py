"""Structure-aware fuzzers. A case depends only on its number, so `--seed N` starts with case N again."""
