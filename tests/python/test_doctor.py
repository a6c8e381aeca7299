"""The doctor, on fake /sys, /proc and /dev trees. No test here has seen a real TPU."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import warmset
from support import server
from support.cli import run
from warmset.doctor import tpu
from warmset.doctor.__main__ import main

HUGE_PAGES = "sys/kernel/mm/transparent_hugepage/shmem_enabled"
GIB = 2**30


class Machine:
    def __init__(self, root, capsys):
        self.root, self.capsys = root, capsys
        self.write("proc/meminfo", f"MemTotal: {100 * 2**20} kB\nMemAvailable: {98 * 2**20} kB")
        self.write("proc/sys/kernel/osrelease", "6.5.0-1013-gcp")
        self.write(HUGE_PAGES, "always within_size advise [never] deny force")
        self.add_device(0, "0x0042")  # the same vendor's network card

    def write(self, path, text=""):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(f"{text}\n")

    def add_device(self, slot, device, subsystem="0x0000"):
        folder = f"sys/bus/pci/devices/0000:00:{slot:02x}.0"
        for name, text in {
            "vendor": "0x1ae0",
            "device": device,
            "subsystem_device": subsystem,
        }.items():
            self.write(f"{folder}/{name}", text)
        (self.root / folder / "iommu_group").symlink_to(f"../../kernel/iommu_groups/{slot}")

    def add_chips(self, count=4, device="0x0063", subsystem="0x0000", node="vfio"):
        for number in range(count):
            self.add_device(4 + number, device, subsystem)
            if node:
                self.write(f"dev/vfio/{4 + number}" if node == "vfio" else f"dev/accel{number}")

    def add_process(self, pid, command, *open_files):
        self.write(f"proc/{pid}/cmdline", command)
        (self.root / f"proc/{pid}/fd").mkdir()
        for fd, path in enumerate(open_files):
            (self.root / f"proc/{pid}/fd/{fd}").symlink_to(path)

    def install(self, **versions):
        for name, version in versions.items():
            self.write(
                f"usr/local/lib/python3.12/site-packages/{name}-{version}.dist-info/METADATA",
                f"Name: {name}\nVersion: {version}",
            )

    def report(self, *words):
        self.status = main(["--root", str(self.root), *map(str, words)])
        return self.capsys.readouterr().out

    def says(self, topic, *words):
        """The last finding on a topic, as one line."""
        findings = json.loads(self.report("--json", *words))["findings"]
        assert all(one["remedy"] for one in findings if one["status"] != "ok")
        assert self.status == any(one["status"] == "problem" for one in findings)
        found = [one for one in findings if one["topic"] == topic][-1]
        return "{status}: {summary} {remedy}".format(**found)


@pytest.fixture
def machine(tmp_path, capsys, monkeypatch):
    for name in ("JAX_PLATFORMS", "KERAS_BACKEND", "PJRT_DEVICE", "WARMSET_IO", "WARMSET_MEMORY"):
        monkeypatch.delenv(name, raising=False)
    return Machine(tmp_path / "root", capsys)


@pytest.mark.parametrize(
    ("generation", "device", "subsystem", "node"),
    [
        ("v2", "0x0027", "0x004e", "accel"),
        ("v3", "0x0027", "0x004f", "accel"),
        ("v4", "0x005e", "0x0000", "accel"),
        ("v5p", "0x0062", "0x0000", "vfio"),
        ("v5e", "0x0063", "0x0000", "vfio"),
        ("v6e", "0x006f", "0x0000", "vfio"),
        ("7x", "0x0076", "0x0000", "vfio"),
    ],
)
def test_each_generation_is_recognised(machine, generation, device, subsystem, node):
    machine.add_chips(4, device, subsystem, node)
    assert machine.says("TPU").startswith(f"ok: 4 {generation} chips")
    last = tpu.chips(root=machine.root)[-1]
    assert last.node == ("/dev/accel3" if node == "accel" else "/dev/vfio/7")
    assert last.environment()["TPU_VISIBLE_CHIPS"] == "3"


def test_a_machine_without_chips_is_told_where_they_are(machine, monkeypatch):
    monkeypatch.setenv("TPU_ACCELERATOR_TYPE", "v3-8")
    assert "note: No chips" in machine.says("TPU")
    assert machine.status == 0
    monkeypatch.setenv("TPU_NAME", "grpc://node.invalid:8470")
    assert "Use a TPU VM" in machine.says("TPU")


def test_chips_without_nodes_point_to_the_image(machine):
    machine.add_chips(node=None)
    assert "problem: 4 of 4 chips have no /dev" in machine.says("TPU")


def test_the_holder_of_a_chip_is_named_safely(machine):
    machine.add_chips()
    machine.add_process(71, "python\0train.py\0\x1b[2J", "/dev/null", "/dev/vfio/5", "/dev/vfio/6")
    machine.add_process(72, "other", "/dev/vfio/vfio", "/dev/vfio/0")
    assert "kill 71" in machine.says("TPU")
    assert r"Process 71 (python train.py \x1b[2J) holds chips 1, 2" in machine.report()


def test_a_visible_chip_that_does_not_exist_is_a_problem(machine, monkeypatch):
    machine.add_chips()
    monkeypatch.setenv("TPU_VISIBLE_CHIPS", "4")
    assert machine.says("TPU").startswith("problem: TPU_VISIBLE_CHIPS=4")


def test_kaggles_tensorflow_is_explained(machine, monkeypatch):
    machine.add_chips(8)
    machine.install(jax="0.7.2", jaxlib="0.7.2", libtpu="0.0.17", tensorflow_cpu="2.20.0")
    machine.install(torch="2.8.0+cpu", torch_xla="2.8.1", keras="3.11.0")
    assert machine.says("JAX").startswith("ok") and machine.says("PyTorch").startswith("ok")
    assert "tensorflow-cpu is built without TPU support" in machine.says("TensorFlow")
    assert "Set KERAS_BACKEND=jax" in machine.says("Keras")
    assert machine.status == 0
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    assert machine.says("Keras").startswith("ok")


JAX = {"jax": "0.6.2", "jaxlib": "0.6.2"}
TORCH = {"torch": "2.8.0", "libtpu": "0.0.17"}


@pytest.mark.parametrize(
    ("packages", "variables", "topic", "status", "words"),
    [
        ({}, {}, "frameworks", "problem", "WARMSET_PYTHON"),
        (JAX, {}, "JAX", "problem", "pip install 'jax[tpu]==0.6.2'"),
        ({**JAX, "libtpu_nightly": "0.1"}, {"JAX_PLATFORMS": "cpu"}, "JAX", "problem", "unset"),
        ({**JAX, "libtpu": "0.1"}, {"JAX_PLATFORMS": "tpu,cpu"}, "JAX", "ok", "jax.devices()"),
        (TORCH, {}, "PyTorch", "problem", "torch_xla is not installed"),
        ({**TORCH, "torch_xla": "2.6.0"}, {}, "PyTorch", "problem", "torch==2.6.*"),
        ({**TORCH, "torch_xla": "2.8.0"}, {"PJRT_DEVICE": "CPU"}, "PyTorch", "problem", "=TPU"),
        ({"tensorflow": "2.18.0"}, {}, "TensorFlow", "problem", "libtpu is not installed"),
        ({"tensorflow_tpu": "2.18.0", "libtpu": "2.18"}, {}, "TensorFlow", "ok", "tpu='local'"),
    ],
)
def test_why_a_framework_is_not_on_the_tpu(
    machine, monkeypatch, packages, variables, topic, status, words
):
    machine.add_chips()
    machine.install(**packages)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    said = machine.says(topic)
    assert said.startswith(status) and words in said


def test_an_old_kernel_is_told_how_to_get_huge_pages(machine):
    assert machine.says("huge pages").startswith("ok")
    machine.write("proc/sys/kernel/osrelease", "5.19.0-1030-gcp")
    assert "echo advise" in machine.says("huge pages")
    machine.write(HUGE_PAGES, "always within_size [advise] never deny force")
    assert machine.says("huge pages").startswith("ok")


def test_io_uring_switched_off_is_noticed(machine):
    machine.write("proc/sys/kernel/io_uring_disabled", "2")
    assert "sysctl kernel.io_uring_disabled=0" in machine.says("io_uring")


def test_limits_are_reported(machine):
    assert "105.2 GB of 107.4 GB" in machine.says("memory")
    machine.write("proc/self/cgroup", "0::/")
    machine.write("sys/fs/cgroup/memory.max", 8 * GIB)
    assert "of 8.6 GB is available. A cgroup sets that limit" in machine.says("memory")
    machine.write("proc/self/limits", f"Max address space  {GIB}  unlimited  bytes")
    assert "ulimit -v" in machine.says("limits")


def test_files_are_weighed_against_the_budget(machine, tmp_path, monkeypatch):
    for name in ("a.npz", "b.npz", "c.gz"):
        with open(tmp_path / name, "wb") as sparse:
            sparse.truncate(30 * GIB)
    assert "ok: 64.4 GB in 2 files will fit" in machine.says("files", tmp_path / "*.npz")
    assert "less than 3.0 times" in machine.says("files", tmp_path / "c.gz")
    np.savez_compressed(tmp_path / "deflated", x=np.zeros(9))
    assert "decompressed" in machine.says("files", tmp_path / "deflated.npz")
    assert "no files match" in machine.says("files", tmp_path / "*.npy")
    assert "no network call" in machine.says("files", "gs://bucket/*")
    monkeypatch.setenv("WARMSET_MEMORY", "50%")
    assert "will not fit in the budget of 53.7 GB" in machine.says("files", tmp_path / "*.npz")
    monkeypatch.setenv("WARMSET_MEMORY", "plenty")
    assert 'WARMSET_MEMORY is "plenty"' in machine.says("server")


def test_the_command_agrees_with_the_server(tmp_path, socket_path):
    np.save(tmp_path / "a.npy", np.arange(10))
    assert "None runs" in run("doctor", status=None).stdout
    assert server.pid_of(socket_path) is None
    reader = warmset.info(warmset.load(tmp_path / "a.npy").name)["io"]
    report = json.loads(run("doctor", "--json", status=None).stdout)
    found = {one["topic"]: one for one in report["findings"]}
    assert f"Process {server.pid_of(socket_path)}" in found["server"]["summary"]
    assert (found["io_uring"]["status"] == "ok") == (reader == "io_uring")


def test_no_framework_is_imported_and_no_host_is_called(socket_path):
    script = (
        "import sys; seen = []\n"
        "sys.addaudithook(lambda event, _: event.startswith('socket.') and seen.append(event))\n"
        "from warmset.doctor.__main__ import main; main([])\n"
        "print(seen, {'jax', 'tensorflow', 'torch', 'keras'} & sys.modules.keys())"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.endswith("[] set()\n")
    assert not os.path.exists(socket_path)
