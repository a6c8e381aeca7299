"""Runs a function on every rank of a real process group, over loopback, with a server per host."""

import importlib
import multiprocessing
import os
import pickle
import signal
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
    source, hosts = Path(sys.modules[function.__module__].__file__), list(hosts)
    with tempfile.TemporaryDirectory(prefix="warmset-test-") as folder:
        job = framework, hosts, source, function.__name__, arguments
        Path(folder, "job").write_bytes(pickle.dumps(job))
        environment = os.environ | {
            "GLOO_SOCKET_IFNAME": "lo",
            "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",  # so it compiles sooner
            "XLA_FLAGS": "--xla_force_host_platform_device_count=2",
        }
        command = [sys.executable, "-m", "support.ranks", folder]
        launcher = subprocess.Popen(command, env=environment, start_new_session=True)
        try:
            assert launcher.wait(240) == 0
            return [pickle.loads(Path(folder, str(i)).read_bytes()) for i in range(len(hosts))]
        finally:
            if launcher.poll() is None:
                os.killpg(launcher.pid, signal.SIGKILL)
                launcher.wait()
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


def _launch(folder):
    """Forks the ranks after the imports, which are most of the cost. One failure ends them all."""
    framework, hosts, source, name, arguments = pickle.loads(Path(folder, "job").read_bytes())
    sys.modules["tensorflow"] = None  # or Keras spends seconds on importing it
    sys.path.append(str(source.parent))
    importlib.import_module(framework)
    function, port = getattr(importlib.import_module(source.stem), name), _free_port()

    def work(rank):
        os.environ["WARMSET_SOCKET"] = f"{folder}/host{hosts[rank]}"
        leave = {"torch": _join_torch, "jax": _join_jax}[framework](folder, rank, len(hosts), port)
        Path(folder, str(rank)).write_bytes(pickle.dumps(function(rank, *arguments)))
        leave()

    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=work, args=[rank]) for rank in range(len(hosts))]
    for rank in ranks:
        rank.start()
    try:
        server.wait_until(
            lambda: any(codes := [rank.exitcode for rank in ranks]) or None not in codes, 240
        )
        assert [rank.exitcode for rank in ranks] == [0] * len(ranks)
    finally:
        for rank in ranks:
            rank.kill()


if __name__ == "__main__":
    _launch(sys.argv[1])
