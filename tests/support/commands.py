"""Running the build's own commands."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def output(*command, **variables):
    """What a command that must succeed prints, with `variables` added to its environment."""
    environment = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
