"""Which sockets listen on which TCP ports, in the caller's network namespace."""

from __future__ import annotations

import os

_LISTENING = b"0A"


def socket_device() -> int:
    """With its inode, what tells a socket among a process's descriptors."""
    import _socket

    any_socket = _socket.socket(_socket.AF_UNIX)
    try:
        return os.fstat(any_socket.fileno()).st_dev
    finally:
        any_socket.close()


def listeners() -> dict[int, set[int]]:
    """The inodes of the sockets on each port."""
    found: dict[int, set[int]] = {}
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        try:
            with open(table, "rb") as rows:
                next(rows)
                for fields in map(bytes.split, rows):
                    if fields[3] != _LISTENING:
                        break  # The kernel lists the listeners first, and there may be very many connections.
                    found.setdefault(int(fields[1].rpartition(b":")[2], 16), set()).add(int(fields[9]))
        except FileNotFoundError:  # This node has no IPv6.
            pass
    return found
