"""What to write in a fusion in place of another library's spelling.

PyTorch's are refused rather than taken, since they do not all mean the same: `x.max(dim=0)` gives positions too, and
`x.var(dim=0)` divides by one less.
"""

from __future__ import annotations

import inspect
import re
import sys
import traceback
from collections.abc import Callable, Collection
from typing import Any

from redsched.errors import TraceError
from redsched.frontend.captures.libraries import is_ours
from redsched.frontend.captures.mentions import mentions

# For a keyword, the parameters that may stand for it.
_KEYWORDS = {
    **dict.fromkeys(("dim", "dims", "dimension", "axes"), ("axis", "axes")),
    **dict.fromkeys(("keepdim", "keep_dims"), ("keepdims",)),
    **dict.fromkeys(("correction", "unbiased"), ("ddof",)),
    **dict.fromkeys(("input", "a"), ("x", "a", "arr", "array")),
    **dict.fromkeys(("size", "newshape"), ("shape",)),
    "index": ("indices",),
    "tensors": ("arrays",),
}
_INSTEAD_OF_KEYWORD = {
    "out": "use the value that it returns",
    "where": "choose the elements with rs.where first",
    "initial": "combine the result with that value",
    "dtype": "convert with x.astype(t)",
}
_INSTEAD_OF_METHOD = {
    **dict.fromkeys(("float", "half", "bfloat16", "double", "long", "int", "bool", "to", "type_as"), "x.astype(t)"),
    **dict.fromkeys(("permute", "t"), "x.transpose(axes), with all the axes in their new order"),
    **dict.fromkeys(("expand", "expand_as"), "rs.broadcast_to(x, shape)"),
    **dict.fromkeys(("values", "indices"), "x.max(axis) for the values, and x.argmax(axis) for their positions"),
    **{name: f"rs.ops.{name}(x, axis)" for name in ("softmax", "log_softmax", "logsumexp")},
    **{name: f"rs.{name}(x, ...)" for name in ("sigmoid", "rsqrt", "topk", "cummax", "cummin", "logcumsumexp")},
    **dict.fromkeys(("clone", "contiguous"), "x itself, which never changes"),
    "amax": "x.max(axis)",
    "amin": "x.min(axis)",
    "clamp": "x.clip(min, max)",
    "detach": "rs.stop_gradient(x)",
    "dim": "x.ndim",
    "gather": "rs.take_along_axis(x, indices, axis)",
    "masked_fill": "rs.where(mask, value, x)",
    "numel": "x.size",
    "pow": "x ** exponent",
    "relu": "rs.maximum(x, 0)",
    "unflatten": "x.reshape(shape)",
    "unsqueeze": "x[:, None]",
}
_BAD_CALL = re.compile(r"(?:Tensor\.)?(\w+)\(\) (got|takes|missing) ")


def instead_of_method(name: str) -> str | None:
    """Returns what to write, if a traced value lacks a method that is known from PyTorch."""
    return f"write {_INSTEAD_OF_METHOD[name]}" if name in _INSTEAD_OF_METHOD else None


def refused_keyword(error: TypeError) -> str:
    """Returns the keyword that Python has refused in a call, or "" for any other error."""
    found = re.search(r"unexpected keyword argument '(\w+)'", str(error))
    return found[1] if found else ""


def instead_of_keyword(error: TypeError, parameters: Collection[str]) -> str | None:
    """Returns what to write, if Python has refused a keyword that is known from elsewhere."""
    keyword = refused_keyword(error)
    if ours := next((name for name in _KEYWORDS.get(keyword, ()) if name in parameters), None):
        return f"write {ours}= for {keyword}=, as in NumPy"
    return _INSTEAD_OF_KEYWORD.get(keyword)


def explained(error: TypeError) -> TraceError | None:
    """Returns a located error for a call that does not fit one of redsched's operations. Any other gives None."""
    frames = [each for each in traceback.walk_tb(error.__traceback__) if not is_ours(each[0].f_globals.get("__name__"))]
    if not frames:
        return None
    frame, line = frames[-1]
    place = f"{frame.f_code.co_filename}:{line}"
    if re.fullmatch("'(int|Size)' object is not callable", str(error)) and "size" in frame.f_code.co_names:
        return TraceError(f"{place}: x.size is the number of elements, as in NumPy; for an extent, write x.shape[axis]")
    if str(error) == "'Trace' object is not callable":
        return TraceError(f"{place}: a traced value has no method 'trace'; write np.trace(x)")
    if not (call := _BAD_CALL.match(str(error))) or not (function := _operation(name := call[1])):
        return None
    namesake = (frame.f_globals | dict(frame.f_locals)).get(name)
    is_attribute = any(read[:2] == ("attribute", name) for read in mentions(frame.f_code).reads)
    if inspect.isfunction(namesake) and not is_ours(namesake.__module__) and not is_attribute:
        return None
    parameters = inspect.signature(function).parameters
    advice = instead_of_keyword(error, parameters) or f"it takes ({listed(inspect.signature(function))})"
    if name == "view":
        advice = "it takes a type, as in NumPy; for another shape, write x.reshape(shape)"
    return TraceError(f"{place}: {str(error).partition('. Did you mean')[0]}; {advice}")


def _operation(name: str) -> Callable[..., Any] | None:
    homes = [each for key, each in list(sys.modules.items()) if key.startswith(("redsched.frontend.", "redsched.ops."))]
    found = (inspect.unwrap(vars(home)[name]) for home in homes if name in vars(home))
    return next((each for each in found if inspect.isfunction(each) and is_ours(each.__module__)), None)


def listed(signature: inspect.Signature) -> str:
    """Returns the parameters as they are written in a definition, without their annotations."""
    parameters = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return str(inspect.Signature(parameters))[1:-1]
