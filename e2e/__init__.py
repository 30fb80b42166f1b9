"""End-to-end runs of the real coding hosts and a real model, offline, through `foldline run`. See docs/clients.md."""
