"""lit's configuration: `lit test` runs every .mlir file here, and pytest does the same through test_lit.py."""

import importlib.util
import os
import sys
import tempfile
from pathlib import Path

import lit.formats

config = globals()["config"]
config.name = "redsched"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.excludes = ["compatibility"]  # saved IR, which has tests of its own
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = globals()["lit_config"].params.get("output") or tempfile.mkdtemp(prefix="redsched-lit-")

# FileCheck and `not` come with the LLVM wheel.
llvm_tools = [str(Path(folder, "bin")) for folder in importlib.util.find_spec("llvm").submodule_search_locations]
config.environment["PATH"] = os.pathsep.join([*llvm_tools, config.environment["PATH"]])
config.environment["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
config.environment["REDSCHED_CACHE_DIR"] = os.path.join(config.test_exec_root, "cache")
config.environment["REDSCHED_SIMULATE"] = "1"

for tool in ("opt", "run"):
    config.substitutions.append((rf"\bredsched-{tool}(?= |$)", f'"{sys.executable}" -m redsched.tools.{tool}'))
config.substitutions.append(("%examples", str(Path(__file__).parent.parent / "examples")))
