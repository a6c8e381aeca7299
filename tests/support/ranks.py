"""Runs a function on every rank of a real process group, over loopback, with a server per host."""

import importlib
import os
import pickle
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from support import server


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def run(framework, hosts, function, *arguments):
    """`hosts` gives each rank's host. Returns each rank's `function(rank, *arguments)`."""
    source, port = Path(sys.modules[function.__module__].__file__), _free_port()
    with tempfile.TemporaryDirectory(prefix="warmset-test-") as folder:
        job = framework, len(hosts), port, source, function.__name__, arguments
        Path(folder, "job").write_bytes(pickle.dumps(job))
        environment = os.environ | {
            "GLOO_SOCKET_IFNAME": "lo",
            "XLA_FLAGS": "--xla_force_host_platform_device_count=2",
        }
        ranks = [
            subprocess.Popen(
                [sys.executable, "-m", "support.ranks", folder, str(rank)],
                env=environment | {"WARMSET_SOCKET": f"{folder}/host{host}"},
            )
            for rank, host in enumerate(hosts)
        ]
        try:
            server.wait_until(
                lambda: any(codes := [rank.poll() for rank in ranks]) or None not in codes, 240
            )
            assert [rank.poll() for rank in ranks] == [0] * len(ranks)
            return [pickle.loads(Path(folder, str(i)).read_bytes()) for i in range(len(ranks))]
        finally:
            for rank in ranks:
                rank.kill()
                rank.wait()
            for host in set(hosts):
                server.shut_down(f"{folder}/host{host}")


def _join_torch(folder, rank, size, _):
    import torch.distributed as group

    group.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=size)
    return group.destroy_process_group


def _join_jax(_, rank, size, port):
    import jax
    from jax._src import distributed, xla_bridge
    from jax._src.lib import xla_client

    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, size, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    # By default Gloo would listen on the address of the host's name.
    gloo = xla_client._xla.make_gloo_tcp_collectives(distributed.global_state.client, "127.0.0.1")
    xla_bridge.register_backend_factory("cpu", lambda: xla_bridge.make_cpu_client(gloo))
    return jax.distributed.shutdown


def _main(folder, rank):
    framework, size, port, source, name, arguments = pickle.loads(Path(folder, "job").read_bytes())
    leave = {"torch": _join_torch, "jax": _join_jax}[framework](folder, rank, size, port)
    sys.path.append(str(source.parent))
    result = getattr(importlib.import_module(source.stem), name)(rank, *arguments)
    Path(folder, str(rank)).write_bytes(pickle.dumps(result))
    leave()


if __name__ == "__main__":
    _main(sys.argv[1], int(sys.argv[2]))
