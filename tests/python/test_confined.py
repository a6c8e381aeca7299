"""The core of the suite passes where containers, old kernels and plain users take things away."""

import mmap
import os
import subprocess
import sys
import tempfile

import numpy as np
import pytest

import warmset
from support import confine, scene
from support.commands import ROOT

HOW = os.environ.get("CONFINED")
CORE = [
    "test_confined.py::test_more_than_dev_shm_holds_loads_bit_for_bit",
    "test_server_sharing.py::test_waiters_share_one_read_under_other_names_and_with_fewer_columns",
    "test_server_sharing.py::test_changed_files_replace_the_name_and_holders_keep_the_old_rows",
    "test_server_memory.py::test_a_small_file_that_inflates_past_the_budget_is_refused",
    "test_server_survival.py::test_dropped_and_replaced_data_stays_so_after_a_kill_and_still_counts",
    "test_server_survival.py::test_restart_keeps_every_dataset_and_runs_the_new_program",
]
WIDE = [
    f"test_{part}.py"
    for part in [
        "confined",
        "numpy_files",
        "formats_example",
        "put",
        "views",
        "batches",
        "server_sharing",
        "server_memory",
    ]
]


def run_confined(how, tests):
    with tempfile.TemporaryDirectory() as home:
        os.chmod(home, 0o1777)
        command = [sys.executable, "-m", "support.confine", how, sys.executable, "-m", "pytest"]
        command += ["-q", "-p", "no:cacheprovider", f"--basetemp={home}/tests"]
        done = subprocess.run(
            [*command, *(f"tests/python/{test}" for test in tests)],
            cwd=ROOT,
            env={**os.environ, "CONFINED": how, "HOME": home, "TMPDIR": home},
            capture_output=True,
            text=True,
        )
    if done.returncode == confine.CANNOT:
        pytest.skip(done.stdout.strip())
    assert done.returncode == 0, done.stdout + done.stderr


if not HOW:

    @pytest.mark.unsanitized
    @pytest.mark.parametrize("how", confine.WAYS)
    def test_the_core_passes(how):
        run_confined(how, CORE)

    @pytest.mark.stress
    @pytest.mark.parametrize("how", confine.WAYS)
    def test_loading_serving_and_batching_pass(how):
        run_confined(how, WIDE)


def check_confinement(info):
    if HOW == "no_io_uring":
        assert info["io"] == "pread"
    elif HOW == "old_madvise":
        with mmap.mmap(-1, 4096) as page, pytest.raises(OSError, match="Invalid argument"):
            page.madvise(confine.NEWER_ADVICE["MADV_POPULATE_WRITE"])
    elif HOW == "small_shm":
        shm = os.statvfs("/dev/shm")
        assert shm.f_blocks * shm.f_frsize == 64 * scene.MIB < info["bytes"]
    elif HOW == "not_root":
        assert os.geteuid() != 0


def test_more_than_dev_shm_holds_loads_bit_for_bit(tmp_path):
    values = np.arange(9 << 20).reshape(-1, 1024)
    for index, part in enumerate(np.split(values, 3)):
        np.savez(tmp_path / f"{index}.npz", x=part)
    with warmset.load(tmp_path / "*.npz", name="data") as dataset:
        assert np.array_equal(dataset["x"], values)
        firsts = np.concatenate([batch["x"][:, 0] for batch in dataset.batches(512, seed=0)])
        assert np.array_equal(np.sort(firsts), values[:, 0])
    check_confinement(warmset.info("data"))
