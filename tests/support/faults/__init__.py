"""A server in which any one allocation or system call can be made to fail."""

import contextlib
import ctypes
import mmap
import os
import re
from pathlib import Path

from support.commands import output
from support.scene import BIN

SOURCE = Path(__file__).with_name("preload.c")
FUNCTIONS = re.findall(r"^(?:ALLOCATOR|FAULTY|WRAP)\((\w+),", SOURCE.read_text(), re.MULTILINE)


class Faults(ctypes.Structure):
    """`struct control` of preload.c."""

    _fields_ = (
        ("armed", ctypes.c_int64),
        ("calls", ctypes.c_int64),
        ("first", ctypes.c_int64),
        ("last", ctypes.c_int64),
        ("live_allocations", ctypes.c_int64),
        ("function", ctypes.c_char * 32),
    )

    @contextlib.contextmanager
    def at(self, function, call, *, lasting):
        """Fails that call of the function, and if `lasting` all later ones too."""
        # While accept fails no client is heard, so there would be no reply to check.
        lasting = lasting and function != "accept4"
        self.function, self.first, self.last = function.encode(), call, 1 << 62 if lasting else call
        self.calls, self.armed = 0, 1
        try:
            yield
        finally:
            self.armed = 0


def build(folder):
    library = folder / "preload.so"
    flags = ["-O1", "-shared", "-fPIC", "-D_GNU_SOURCE", "-U_FORTIFY_SOURCE"]
    output(os.environ.get("CC", "cc"), *flags, SOURCE, "-o", library)
    return library


def start_server(library, folder, **variables):
    path = folder / "faults"
    path.write_bytes(bytes(mmap.PAGESIZE))
    output(
        BIN / "warmsetd",
        "--daemon",
        LD_PRELOAD=library,
        FAULTS_FILE=path,
        GLIBC_TUNABLES="glibc.pthread.stack_cache_size=0",  # a cached stack keeps an allocation
        **variables,
    )
    with open(path, "r+b") as file:
        return Faults.from_buffer(mmap.mmap(file.fileno(), 0))
