"""Runs each lit test, so that one command runs everything."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent
TESTS = sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("*/*.mlir"))


@pytest.mark.parametrize("path", TESTS)
@pytest.mark.sweep("path", one_in=3)
def test_lit(path, tmp_path):
    command = [sys.executable, "-c", "import lit.main; lit.main.main()", "-v", f"-Doutput={tmp_path}", str(ROOT / path)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "PASS: redsched" in done.stdout, done.stdout + done.stderr
