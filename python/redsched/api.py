"""The names that `import redsched` offers: all that are imported here."""

# ruff: noqa: F401

import redsched.ops as ops
from redsched.driver.kernel import Kernel, compile
from redsched.driver.loading import load
from redsched.dtypes import (
    DType,
    bfloat16,
    float8_e4m3fn,
    float8_e5m2,
    float8_e8m0fnu,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from redsched.dtypes import bool_ as bool
from redsched.errors import ArgumentError, CompileError, DeviceError, Error, InternalError, SimulationError, TraceError
from redsched.frontend.combiners import reduce, scan
from redsched.frontend.elementwise import (
    clip,
    isfinite,
    isinf,
    isnan,
    negative,
    power,
    sigmoid,
    stop_gradient,
    when,
    where,
)
from redsched.frontend.filled import full, full_like, ones, ones_like, zeros, zeros_like
from redsched.frontend.functions import *  # noqa: F403
from redsched.frontend.fusion import Fusion, fusion
from redsched.frontend.gradients import value_and_grad, vjp
from redsched.frontend.groups import groups, segments
from redsched.frontend.indexing import arange, broadcast_to, reshape, take, take_along_axis
from redsched.frontend.modes import is_batch_invariant, set_batch_invariant
from redsched.frontend.products import einsum, matmul
from redsched.frontend.random import random_uniform
from redsched.frontend.reductions import all, any, argmax, argmin, max, mean, min, prod, sum, var, xor
from redsched.frontend.scans import cummax, cummin, cumprod, cumsum, logcumsumexp
from redsched.frontend.selection import cutoff, topk
from redsched.frontend.spec import Spec
from redsched.frontend.structure import concatenate, materialize, split, stack, transpose
from redsched.frontend.windows import pad, sliding_window_view
from redsched.pipeline.manager import PassManager
from redsched.plan import Launch
from redsched.runtime.placement import gpu_name
from redsched.runtime.transfer import to_device
from redsched.schedule.options import Schedule
from redsched.target import Target
from redsched.text.parser import parse
