"""Finds whether the client of a loopback connection is a process of the gateway's own operating-system user."""

import os
import struct
import subprocess
import sys
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

type SocketAddress = tuple[str, int]

_ESTABLISHED_STATE = "01"  # the kernel reports user 0 for a closed socket
_LSOF_TIMEOUT_SECONDS = 5


def is_own_connection(client_address: SocketAddress, server_address: SocketAddress) -> bool:
    """Return False also if the owner cannot be determined. This blocks on a file or a process."""
    if sys.platform == "win32":
        return False
    find_socket = _find_socket_in_proc if sys.platform == "linux" else _find_socket_with_lsof
    return find_socket(client_address, server_address, os.geteuid())


def _find_socket_in_proc(client_address: SocketAddress, server_address: SocketAddress, user_id: int) -> bool:
    for table_name, is_ipv6 in (("tcp", False), ("tcp6", True)):
        addresses = [_format_proc_address(address, is_ipv6) for address in (client_address, server_address)]
        with suppress(OSError), Path("/proc/net", table_name).open() as table:
            for columns in map(str.split, table):
                if columns[1:4] == [*addresses, _ESTABLISHED_STATE]:
                    return int(columns[7]) == user_id
    return False


def _format_proc_address(address: SocketAddress, is_ipv6: bool) -> str:
    host, port = address
    packed_host = ip_address(f"::ffff:{host}" if is_ipv6 and ":" not in host else host).packed
    return "".join(f"{word:08X}" for (word,) in struct.iter_unpack("=I", packed_host)) + f":{port:04X}"


def _find_socket_with_lsof(client_address: SocketAddress, server_address: SocketAddress, user_id: int) -> bool:
    client_name, server_name = (
        f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in (client_address, server_address)
    )
    command = ["lsof", "-nP", "-Fn", "-a", f"-u{user_id}", f"-iTCP:{client_address[1]}"]
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=_LSOF_TIMEOUT_SECONDS, check=False)
    except OSError, subprocess.TimeoutExpired:
        return False
    return f"n{client_name}->{server_name}" in result.stdout.splitlines()
