"""The built-in rule families. `foldline.redact.registry` lists them."""
