"""Data-parallel JAX training that is killed in mid-epoch and resumes on fewer devices.

It trains Fashion-MNIST twice, once straight through and once with a crash, and compares the rows
that each step saw and the weights at the end. Without a TPU it uses eight virtual CPU devices.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import fashion
import warmset

NAME, BATCH, SAVE_EVERY = "fashion-resume", 512, 20


def save(path, arrays, data_state, step):
    """The model and the data's state go into one file, which appears whole or not at all."""
    with path.with_suffix(".new").open("wb") as file:
        np.savez(file, *arrays, data_state=json.dumps(data_state), step=step)
    os.replace(file.name, path)


def train(folder, epochs, fraction, kill_at):
    import jax

    import mlp

    devices = jax.devices()[: max(int(jax.device_count() * fraction), 1)]
    mesh = jax.sharding.Mesh(devices, "data")
    dataset = warmset.attach(NAME)
    batches = dataset.batches(BATCH, seed=0, columns=["image", "label", "_row"]).to_jax(mesh)
    model, step, steps = mlp.initial(0), 0, epochs * len(batches)
    checkpoint = folder / "checkpoint.npz"
    if checkpoint.exists():
        saved, (arrays, shape) = np.load(checkpoint), jax.tree.flatten(model)
        model = shape.unflatten([saved[f"arr_{i}"] for i in range(len(arrays))])
        batches.load_state_dict(json.loads(str(saved["data_state"])))
        step = int(saved["step"])
    print(f"  from step {step} on {len(devices)} devices", flush=True)
    for _ in range(batches.epoch, epochs):
        for batch in batches:
            model = jax.block_until_ready(mlp.step(model, batch, step / steps))
            np.save(folder / f"rows_{step:06}.npy", batch["_row"])
            step += 1
            if step == kill_at:
                os.kill(os.getpid(), signal.SIGKILL)
            if step % SAVE_EVERY == 0 or step == steps:
                save(checkpoint, jax.tree.leaves(model), batches.state_dict(), step)


def launch(folder, epochs, *options):
    folder.mkdir(exist_ok=True)
    command = [sys.executable, __file__, f"--folder={folder}", f"--epochs={epochs}", *options]
    environment = {"XLA_FLAGS": "--xla_force_host_platform_device_count=8"} | os.environ
    code = subprocess.run(command, env=environment).returncode
    if code not in (0, -signal.SIGKILL):
        raise SystemExit(code)


def compare(folder, epochs):
    straight, crashed = folder / "straight", folder / "crashed"
    print("Straight through:", flush=True)
    launch(straight, epochs)
    print("Killed at step 50, and resumed:", flush=True)
    launch(crashed, epochs, "--kill-at=50")
    launch(crashed, epochs, "--fraction=0.5")
    rows = [[np.load(path) for path in sorted(run.glob("rows_*"))] for run in (straight, crashed)]
    if not np.array_equal(*rows):
        raise SystemExit("The two runs saw different rows.")
    first, second = (np.load(run / "checkpoint.npz") for run in (straight, crashed))
    gap = max(np.abs(first[name] - second[name]).max() for name in first if name.startswith("arr"))
    print(f"All {len(rows[0])} steps saw the same rows; the models differ by at most {gap:.1e}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--folder", type=Path, help="train once, with checkpoints in this folder")
    parser.add_argument("--fraction", type=float, default=1, help="of the devices to use")
    parser.add_argument("--kill-at", type=int, help="the step at which to crash")
    options = parser.parse_args()
    if options.folder:
        return train(options.folder, options.epochs, options.fraction, options.kill_at)
    with tempfile.TemporaryDirectory() as folder:
        with warmset.load(fashion.write_shards(Path(folder, "shards")), name=NAME):
            compare(Path(folder), options.epochs)
        return warmset.drop(NAME)


if __name__ == "__main__":
    main()
