"""Editing the settings files of hosts without changing their comments or layout."""
