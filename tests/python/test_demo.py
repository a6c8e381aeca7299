"""`make demo`, on Fashion-MNIST and on a user's files."""

import re
import subprocess
import sys

import numpy as np
import pytest

from support.commands import ROOT

DEMO = ROOT / "tools/examples/demo.py"


def demo(*paths):
    return subprocess.run([sys.executable, DEMO, *paths], capture_output=True, text=True)


@pytest.mark.unsanitized
def test_two_models_learn_from_one_copy():
    done = demo()
    assert done.returncode == 0, done.stderr
    assert "Loaded 60,000 rows (47.1 MB) from 120 shards" in done.stdout
    linear, hidden = map(float, re.findall(r"test accuracy ([\d.]+)%", done.stdout))
    assert 82 < linear < hidden
    memory = re.findall(r"([\d.]+) MB", done.stdout.partition("Memory:")[2])
    assert list(map(float, memory)) == pytest.approx([47.1] * 3, rel=0.1)


@pytest.mark.parametrize("rows", [0, 50])
def test_it_streams_a_users_files(tmp_path, rows):
    for shard in range(3):
        np.savez(tmp_path / f"it's {shard}.npz", x=np.ones((rows, 4)))
    done = demo(f"{tmp_path}/*.npz")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count(f"{3 * rows} shuffled rows") == 2


def test_a_size_that_rounds_up_takes_the_next_unit(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros((100, 9999), np.uint8))
    assert "Loaded 100 rows (1 MB) from 1 shard in" in demo(tmp_path / "x.npy").stdout


def test_a_glob_that_matches_nothing_gets_a_message(tmp_path):
    done = demo(f"{tmp_path}/*.npz")
    assert done.returncode == 1
    assert f"{tmp_path}/*.npz" in done.stderr
    assert "Traceback" not in done.stderr
