"""A stand-in for states that a real server does not hold still in, or is never in."""

import contextlib
import json
import os
import select
import socket
import struct
import threading


def _answer(peer, event, version, requests):
    size = struct.unpack("=4sII", peer.recv(12, socket.MSG_WAITALL))[2]
    requests.append(json.loads(peer.recv(size, socket.MSG_WAITALL)))
    body = json.dumps(event).encode()
    while event:
        peer.sendall(struct.pack("=4sII", b"wset", version, len(body)) + body)
        if event["event"] != "progress" or select.select([peer], [], [], 0.05)[0]:
            return


@contextlib.contextmanager
def fake_server(path, event, *, version=1):
    """Answers each request with `event`, repeating it if it is progress. None hangs up."""
    requests = []

    def serve():
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as peer, contextlib.suppress(ConnectionError):
                    _answer(peer, event, version, requests)

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path)
        listener.listen()
        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        try:
            yield requests
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join(30)
            os.unlink(path)
