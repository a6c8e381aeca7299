"""What processes really hold."""

import contextlib
import os
import socket
import struct
import threading
from pathlib import Path


def field(path, name):
    """A figure of /proc in bytes."""
    for line in Path(path).read_text().splitlines():
        if line.startswith(f"{name}:"):
            return int(line.split()[1]) * 1024
    raise KeyError(name)


def private(pid="self"):
    return sum(field(f"/proc/{pid}/status", name) for name in ("RssAnon", "VmPTE"))


def server_pid():
    with socket.socket(socket.AF_UNIX) as peer:
        peer.connect(os.environ["WARMSET_SOCKET"])
        return struct.unpack("3i", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]


def server(pid):
    """Its own memory, and the pages of its shared files whether it maps them or not."""
    files = {}
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            if "memfd:" in os.readlink(link):
                status = link.stat()
                files[status.st_ino] = status.st_blocks * 512
    return private(pid) + sum(files.values())


def peak(function, pid=None):
    """Runs `function`. Returns the most that this process and the server held, and its result."""
    readings, done = [], threading.Event()

    def read():
        readings.append(private() + (server(pid) if pid else 0))

    def watch():
        while not done.wait(0.005):
            read()

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        result = function()
        read()
    finally:
        done.set()
        thread.join()
    return max(readings), result
