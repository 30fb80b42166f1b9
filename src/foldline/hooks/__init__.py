"""Hooks that restore a host's working context after it compacts, and import its transcript into the record."""
