"""The budget that a machine gives, on made-up /proc and /sys trees."""

import json
import os
import subprocess

import pytest

from support.scene import BIN

GIB = 1 << 30
V1 = "sys/fs/cgroup/memory"
V2 = "sys/fs/cgroup"


@pytest.fixture
def measure(tmp_path):
    def run(files=None, *, ram=400, available=400, setting=""):
        """Sizes are in GiB."""
        meminfo = f"MemTotal: {ram << 20} kB\nMemFree: 1 kB\nMemAvailable: {available << 20} kB\n"
        for name, text in {"proc/meminfo": meminfo, **(files or {})}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        done = subprocess.run(
            [BIN / "warmsetd", "--memory", tmp_path],
            env={**os.environ, "WARMSET_MEMORY": setting},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            return done.stderr
        return tuple(value / GIB for value in json.loads(done.stdout).values())

    return run


@pytest.mark.parametrize(
    ("ram", "available", "budget"),
    [(40, 40, 36), (1440, 1440, 1408), (400, 100, 84), (400, 10, 0)],
)
def test_trainers_keep_headroom_and_what_they_already_use(measure, ram, available, budget):
    assert measure(ram=ram, available=available) == (ram, available, budget)


def test_the_tightest_enclosing_v2_cgroup_counts_and_its_page_cache_is_free(measure):
    files = {
        "proc/self/cgroup": "0::/jobs/mine",
        f"{V2}/jobs/mine/memory.max": "max",
        f"{V2}/jobs/memory.max": 100 * GIB,
        f"{V2}/jobs/memory.current": 90 * GIB,
        f"{V2}/jobs/memory.stat": f"shmem 9\ninactive_file {50 * GIB}\nactive_file {10 * GIB}",
    }
    assert measure(files) == (100, 70, 65)


def test_a_container_finds_its_v1_limit_at_the_mount(measure):
    files = {
        "proc/self/cgroup": "5:cpu:/docker/abc\n4:memory:/docker/abc\n0::/",
        f"{V1}/memory.limit_in_bytes": 20 * GIB,
        f"{V1}/memory.usage_in_bytes": 8 * GIB,
        f"{V1}/memory.stat": f"inactive_file 1\ntotal_inactive_file {3 * GIB}",
    }
    assert measure(files) == (20, 15, 14)


def test_a_v1_cgroup_without_a_limit_changes_nothing(measure):
    assert measure({f"{V1}/memory.limit_in_bytes": 2**63 - 4096}) == (400, 400, 368)


@pytest.mark.parametrize(
    ("setting", "budget"),
    [
        ("300G", 300),
        ("0.25t", 256),
        ("512 MiB", 0.5),
        ("2GB", 2e9 / GIB),
        (str(GIB), 1),
        ("80%", 320),
        ("100%", 390),
        ("1T", 390),
    ],
)
def test_a_chosen_budget_is_bounded_only_by_what_is_free(measure, setting, budget):
    assert measure(available=390, setting=setting)[2] == budget


@pytest.mark.parametrize("setting", ["300", "-1G", "0%", "101%", "G", "nanG", "1e30G", "3 Gigs"])
def test_a_setting_that_is_no_size_is_refused(measure, setting):
    assert f'WARMSET_MEMORY is "{setting}"' in measure(setting=setting)
