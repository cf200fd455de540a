"""What is kept in `format_2/` from the release that printed IR of format 2 (commit 8b987f3).

With that release installed, `python saved_format_2.py CHECKOUT` writes the folder. Never run it with a later one.
"""

import json
import re
import sys
from pathlib import Path

import numpy as np
import saved

import redsched as rs

HERE = saved.HERE / "format_2"
OTHER_NAMES = [
    "redsched.dialect.diagnostics:refuse",
    "redsched.dialect.function:fusions",
    "redsched.dialect.pretty:to_pretty",
    "redsched.dialect.syntax:children",
    "redsched.dialect.syntax:descendants",
    "redsched.dialect.syntax:producer",
    "redsched.passes.base:module_pass",
]


def combiners(x, y):
    least, total = rs.reduce(lambda a, b: (rs.minimum(a[0], b[0]), a[1] + b[1]), (x, y), (np.inf, 0.0))
    return least + total, rs.scan(lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), (x, y), (1.0, 0.0))[1]


def blocks(x):
    parts = x.reshape(3, 4, 16)
    return (parts / abs(parts).max(-1, keepdims=True)).reshape(3, 64) - x.mean(-1, keepdims=True)


def norm_backward(dy, x, weight):
    return rs.vjp(rs.fusion(lambda x, weight: rs.ops.rms_norm(x, weight)[0]))(dy, x, weight)


# With each body go the shapes of a call, and a schedule. The extents in RUN_TIME are not compiled in.
KERNELS = {
    "combiners": (combiners, [(3, 8), (3, 8)], "threads=2"),
    "joins": (lambda x: (x.sum(1), x.sum(0)), [(21, 8)], "threads=2,rows_per_block=1,cooperative=true"),
    "groups": (lambda x: (x.sum(-1), x.sum(1)), [(2, 512, 512)], ""),
    "blocks": (blocks, [(3, 64)], ""),
    "topk": (lambda x: rs.topk(x, 2), [(3, 16)], ""),
    "cutoff": (lambda x: rs.cutoff(x, 3.0), [(2, 1100)], ""),
    "unrolled_dot": (lambda x, y: (x[:, None] * y).sum(-1).max(-1), [(5, 3), (16, 3)], ""),
    "random": (lambda x: (x * rs.random_uniform(x.shape, 7)).sum(-1), [(3, 8)], ""),
    "columns": (lambda x: (x - x.mean(0), x * 2), [(10, 8)], ""),
    "concat": (lambda x, y: rs.concatenate([x, y * 2], -1).max(-1), [(3, 8), (3, 4)], ""),
    "when": (lambda x, flag: rs.when(flag.sum() > 0, x * 2, x), [(3, 8), (1,)], ""),
    "symbolic_slice": (lambda x: x[:, : x.shape[1] // 2].sum(-1) + x[:, 1:].max(-1), [(3, 29)], ""),
    "norm_backward": (norm_backward, [(21, 16), (21, 16), (16,)], ""),
}
RUN_TIME = {21, 29}
# Each pass after which the IR is kept, and whether it is then in the custom form.
STAGES = {None: False, "red-segment": True, "red-split-domains": False, "red-bind-launch": True}
LOWERED = {"combiners": False, "joins": True, "random": True}  # these are kept after lowering too


def arguments(name):
    """Scattered numbers between -1 and 1. The stream of a random generator might change with NumPy's version."""
    shapes = enumerate(KERNELS[name][1], 1)
    return [np.sin(k + np.arange(np.prod(shape)) ** 1.5).astype(np.float32).reshape(shape) for k, shape in shapes]


def sample(results):
    """At most about 64 evenly spread elements of each result."""
    arrays = results if isinstance(results, tuple) else (results,)
    return [each.ravel()[:: each.size // 64 | 1] for each in arrays]


def write_kernels():
    values = {}
    for name, (body, shapes, schedule) in KERNELS.items():
        specs = [rs.Spec([None if n in RUN_TIME else n for n in shape], np.float32) for shape in shapes]
        kernel = rs.fusion(body).compile(*specs, target=saved.TARGET, schedule=schedule)
        stages = STAGES | ({"red-lower-to-gpu": LOWERED[name]} if name in LOWERED else {})
        (HERE / "ir" / name).mkdir(parents=True, exist_ok=True)
        for stage, pretty in stages.items():
            (HERE / "ir" / name / f"{stage or 'input'}.mlir").write_text(kernel.ir(stage, pretty=pretty))
        values[name] = [each.tolist() for each in sample(kernel.simulate(*arguments(name)))]
    write_json("values.json", values)


def write_manual(checkout):
    pages = {page.stem.lower(): page.read_text() for page in [checkout / "README.md", *checkout.glob("docs/*.md")]}
    (HERE / "programs").mkdir(exist_ok=True)
    for page, text in pages.items():
        for number, code in enumerate(re.findall(r"```python\n(.*?)```", text, re.DOTALL), 1):
            (HERE / "programs" / f"manual_{page}_{number}.py").write_text(code)
    shown = set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`.*?`", "\n".join(pages.values()), re.DOTALL))))
    offered = [name for module in saved.MODULES for name, _ in saved.public_names(module)]
    names = [name for name in offered if re.split("[:.]", name)[-1] in shown | {"__call__"}] + OTHER_NAMES
    write_json("names.json", {name: saved.parameters(saved.look_up(name)) for name in names})


def write_json(file, entries):
    lines = [f"{json.dumps(name)}: {json.dumps(each)}" for name, each in entries.items()]
    (HERE / file).write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    write_kernels()
    write_manual(Path(sys.argv[1]))
