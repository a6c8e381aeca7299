"""Running the `warmset` command."""

import json
import os
import subprocess
import sys
from pathlib import Path

import warmset

PROGRAM = Path(warmset.__file__).parent / "bin" / "warmset"


def environment(**variables):
    return {**os.environ, "WARMSET_PYTHON": sys.executable, **variables}


def run(*words, status=0, **variables):
    """Fails unless the command exits with `status`; None accepts any."""
    done = subprocess.run(
        [PROGRAM, *words], env=environment(**variables), capture_output=True, text=True
    )
    assert status in (None, done.returncode), done.stdout + done.stderr
    return done


def report(*words):
    return json.loads(run(*words, "--json").stdout)
