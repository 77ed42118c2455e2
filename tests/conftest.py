import os
import subprocess
import sys
import textwrap

import pytest

os.environ.setdefault("MPLBACKEND", "Agg")


@pytest.fixture
def run_python(tmp_path):
    """Run source text as a script in a new process, and return what it printed."""

    def run(source, *arguments, **environment):
        script = tmp_path / "script.py"
        script.write_text(textwrap.dedent(source))
        done = subprocess.run(
            [sys.executable, script, *arguments],
            cwd=tmp_path,
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=240,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    return run
