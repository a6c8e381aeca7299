def connect(socket_path: bytes, start: bool, program: bytes, /) -> int:
    """A socket to the server, or -1 if none runs and none is to be started."""

def socket_path(chosen: bytes = ..., /) -> str:
    """The checked, absolute form of `chosen`, or else of $WARMSET_SOCKET or the default."""

def has_journal(socket_path: bytes, /) -> bool:
    """Whether a server that is gone may have left datasets to adopt."""
