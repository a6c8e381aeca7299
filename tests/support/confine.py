"""Runs a command as a container or an old kernel would: `python -m support.confine HOW COMMAND`."""

import ctypes
import errno
import os
import sys
from pathlib import Path

from support.commands import ROOT
from support.scene import STRANGER

ALLOW, ERRNO, EQUALS = 0x7FFF0000, 0x00050000, 4
NEWER_ADVICE = {"MADV_POPULATE_READ": 22, "MADV_POPULATE_WRITE": 23, "MADV_COLLAPSE": 25}
LIBC = ctypes.CDLL(None, use_errno=True)
CLONE_NEWNS, MS_BIND, MS_REC, MS_PRIVATE = 0x20000, 0x1000, 0x4000, 0x40000
CANNOT = 77  # the exit status if this machine does not allow the confinement


class Comparison(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("value", ctypes.c_uint64),
        ("unused", ctypes.c_uint64),
    )


def refuse(rules):
    """Each rule is a system call, the errno that it gives, and any conditions."""
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(seccomp.seccomp_init(ALLOW))
    for name, code, *conditions in rules:
        number = seccomp.seccomp_syscall_resolve_name(name.encode())
        array = (Comparison * len(conditions))(*conditions)
        assert not seccomp.seccomp_rule_add_array(context, ERRNO | code, number, len(array), array)
    if failure := seccomp.seccomp_load(context):
        raise OSError(-failure, "cannot load a seccomp filter")


def no_io_uring():
    """As Docker's default profile."""
    calls = "io_uring_setup io_uring_enter io_uring_register mbind set_mempolicy pidfd_getfd kcmp"
    refuse((name, errno.EPERM) for name in calls.split())


def old_madvise():
    """As Linux before 5.14."""
    refuse(("madvise", errno.EINVAL, Comparison(2, EQUALS, n)) for n in NEWER_ADVICE.values())


def mount(source, target, kind, flags=0, options=None):
    arguments = (source and os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags))
    if LIBC.mount(*arguments, options):
        raise OSError(ctypes.get_errno(), f"cannot mount {target}")


def own_mounts():
    """No other process sees what this one and its children mount from now on."""
    if LIBC.unshare(CLONE_NEWNS):
        raise OSError(ctypes.get_errno(), "cannot have a mount namespace")
    mount(None, "/", None, MS_REC | MS_PRIVATE)


def small_shm():
    own_mounts()
    mount("shm", "/dev/shm", b"tmpfs", options=b"size=64m")


def reveal(folders):
    """Python or the checkout may lie in root's home, which is then replaced by those alone."""

    def closed_parent(folder):
        return next((up for up in reversed(folder.parents) if not up.stat().st_mode & 1), None)

    hidden = {folder: parent for folder in folders if (parent := closed_parent(folder))}
    if not hidden:
        return
    own_mounts()
    handles = {folder: os.open(folder, os.O_PATH) for folder in hidden}
    for parent in set(hidden.values()):
        mount("empty", parent, b"tmpfs", options=b"mode=755")
    for folder, handle in sorted(handles.items()):
        folder.mkdir(parents=True, exist_ok=True)
        mount(f"/proc/self/fd/{handle}", folder, None, MS_BIND | MS_REC)


def not_root():
    if os.geteuid() == 0:
        reveal({Path(folder).resolve() for folder in (sys.base_prefix, sys.prefix, ROOT)})
        os.setgroups([])
        os.setgid(STRANGER)
        os.setuid(STRANGER)
    if not (os.access(__file__, os.R_OK) and os.access(sys.executable, os.X_OK)):
        raise PermissionError("another user cannot read this checkout or its Python")


WAYS = {way.__name__: way for way in (no_io_uring, old_madvise, small_shm, not_root)}

if __name__ == "__main__":
    try:
        WAYS[sys.argv[1]]()
    except OSError as error:
        print(error)
        sys.exit(CANNOT)
    os.execv(sys.argv[2], sys.argv[2:])
