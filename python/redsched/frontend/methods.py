"""Gives traced values their operators and methods. The operations need `Tensor`, so it cannot import them itself."""

from redsched.frontend import (
    constants,
    elementwise,
    functions,
    groups,
    indexing,
    products,
    promotion,
    reductions,
    scans,
    structure,
    updates,
)
from redsched.frontend.numpy_api import dispatch
from redsched.frontend.trace import OPERATIONS

for _module in (
    groups,
    updates,
    dispatch,
    constants,
    products,
    promotion,
    structure,
    indexing,
    reductions,
    scans,
    functions,
    elementwise,
):
    OPERATIONS.update({name: value for name, value in vars(_module).items() if callable(value) and name[0] != "_"})
