"""Recognizes host names that refer to this machine."""

from ipaddress import ip_address


def is_loopback_host(host: str | None) -> bool:
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False
