"""A process's resource usage, read from /proc."""

import os
import re
from contextlib import suppress
from pathlib import Path


def count_sockets(pid="self"):
    socket_count = 0
    for descriptor_path in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):  # The descriptor was closed after the listing.
            if os.readlink(descriptor_path).startswith("socket:"):
                socket_count += 1
    return socket_count


def read_memory_mb(pid, field="VmRSS"):
    status = Path(f"/proc/{pid}/status").read_text()
    return round(int(re.search(rf"{field}:\s*(\d+)", status)[1]) / 1024)


def read_cpu_seconds(pid):
    fields_after_name = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    user_ticks, system_ticks = map(int, fields_after_name[11:13])
    return (user_ticks + system_ticks) / os.sysconf("SC_CLK_TCK")
