"""Adapters for hosts: agent programs that keep their own history. `registry` lists them."""
