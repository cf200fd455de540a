"""The kernels and the public names that are kept from release 0.1.0 (commit 3a462cd).

With that release installed, `python saved.py` writes `ir/` and `names.json`. Never run it with a later one.
"""

import functools
import importlib
import inspect
import json
from pathlib import Path

import numpy as np

import redsched as rs

HERE = Path(__file__).parent
TARGET = rs.Target("sm_90a", 2, 232448, 16)
MODULES = ["redsched", "redsched.ops", "redsched.torch"]

# Each body runs on NumPy arrays too. With it go the shapes of its arguments, those of a call, and a schedule.
KERNELS = {
    "run_time_extents": (
        lambda x: x.sum(-1),
        [(None, None)],
        [(3, 29)],
        "threads=32,vector=1,memory=streamed,unroll=1",
    ),
    "slices": (lambda x: (x[:, 1:] - x[:, :-1]).max(-1), [(None, 5)], [(6, 5)], "threads=2,vector=1"),
    "stepped_slice": (lambda x: x[:, ::2].min(-1), [(3, 8)], [(3, 8)], ""),
    "cluster": (lambda x: x - x.max(-1, keepdims=True), [(None, 16)], [(3, 16)], "cluster=2,threads=2,tma=true"),
    "inner_outer": (lambda x: (x.sum(1), x.sum(0)), [(None, 8)], [(21, 8)], "threads=2,rows_per_block=1"),
    "grid": (lambda x: x.max(-1), [(1, 16)], [(1, 16)], "spread=2,threads=2"),
}


def public_names(module_name):
    """Yields the dotted name and the object of all that a module offers, with the members of its classes."""
    module = importlib.import_module(module_name)
    for name in module.__all__:
        yield f"{module_name}:{name}", (value := getattr(module, name))
        for member in vars(value) if inspect.isclass(value) else ():
            if not member.startswith("_") or member == "__call__":
                yield f"{module_name}:{name}.{member}", getattr(value, member)


def look_up(name):
    module, _, path = name.partition(":")
    return functools.reduce(getattr, path.split("."), importlib.import_module(module))


def parameters(value):
    """Each parameter as its name, its kind and its default. None for what has no signature."""
    try:
        found = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return None
    return [[each.name, each.kind.name, None if each.default is each.empty else repr(each.default)] for each in found]


def write():
    from redsched.passes import PIPELINE

    for name, (body, shapes, _, schedule) in KERNELS.items():
        specs = [rs.Spec(shape, np.float32) for shape in shapes]
        kernel, seen = rs.fusion(body).compile(*specs, target=TARGET, schedule=schedule), set()
        (HERE / "ir" / name).mkdir(parents=True, exist_ok=True)
        for number, stage in enumerate([None, *(each.name for each in PIPELINE)]):
            if (text := kernel.ir(stage)) not in seen:  # a pass that changes nothing gets no file
                (HERE / "ir" / name / f"{number:02}-{stage or 'input'}.mlir").write_text(text)
            seen.add(text)
    names = {name: parameters(value) for module in MODULES for name, value in public_names(module)}
    lines = [f"{json.dumps(name)}: {json.dumps(each)}" for name, each in names.items()]
    (HERE / "names.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    write()
