"""Finding out what a module computes, by running its code on made-up numbers beside a formula.

The code may use only smooth operations. Two such functions that agree at random points agree everywhere, which is not
so if one of them clips, branches on its data or draws random numbers.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.autograd.function import BackwardCFunction
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from redsched.errors import warn_user
from redsched.runtime.table import Table

Form = TypeVar("Form")
Settings = tuple[tuple[str, Any], ...]  # the attributes of a module, by name

_ARITHMETIC = "add sub rsub mul div neg pow sqrt rsqrt reciprocal sigmoid silu gelu tanh erf"
_TOTALS = "sum mean var std var_mean linalg_vector_norm native_layer_norm _fused_rms_norm"
_MOVES = "_to_copy clone alias view _unsafe_view expand unsqueeze squeeze transpose slice select split split_with_sizes"
_SMOOTH = frozenset(f"{_ARITHMETIC} {_TOTALS} {_MOVES} unbind cat stack ones ones_like".split())
_CONSTANTS = (bool, int, float, str, types.NoneType, torch.dtype)
_FUNCTIONS = (types.FunctionType, types.BuiltinFunctionType, types.MethodType, functools.partial)
_OF_EVERY_MODULE = vars(nn.Module()).keys() - {"training"}
_UNKNOWN = object()


class Mismatch(Exception):
    """The code does not compute the formula."""


class Place(NamedTuple):
    """Where a call runs. Autocast changes the types of different operations on each kind of device."""

    device: torch.device = torch.device("cpu")
    autocast: torch.dtype | None = None


def place_of(x: Tensor) -> Place:
    kind = x.device.type
    return Place(x.device, torch.get_autocast_dtype(kind)) if torch.is_autocast_enabled(kind) else Place()


def setting_names(module: nn.Module, with_functions: bool = False) -> tuple[str, ...]:
    """Returns the names of a module's attributes that a probe may read. Code that reads any other is not recognised."""
    own = {name: each for name, each in vars(module).items() if name not in _OF_EVERY_MODULE and "redsched" not in name}
    return tuple(
        name for name, each in own.items() if is_constant(each) or (with_functions and type(each) in _FUNCTIONS)
    )


def is_constant(value: Any) -> bool:
    return all(map(is_constant, value)) if isinstance(value, tuple) else isinstance(value, _CONSTANTS)


def settings_of(module: nn.Module, names: Sequence[str]) -> Settings:
    return tuple([(name, getattr(module, name, None)) for name in names])


def run_as_module(cls: type, method: Any, settings: Settings, members: dict[str, Any], *args: Any) -> Any:
    """Calls a method on a new module that has only these settings and members. It must leave them as they are."""
    module: nn.Module = object.__new__(cls)
    nn.Module.__init__(module)
    vars(module).update(settings, **members)
    before = dict(vars(module))
    result = method(module, *args)
    if vars(module).keys() != before.keys() or any(vars(module)[name] is not each for name, each in before.items()):
        raise Mismatch
    return result


def report_change(name: str) -> None:
    """Warns that a part which `patch` has swapped must run its own code in this call."""
    if not torch.compiler.is_compiling():
        cause = "with the code, the settings, the hooks or the types that it has now"
        warn_user(f"redsched does not recognise {name} {cause}, so it runs unpatched", UserWarning)


def probe(find: Callable[..., Form]) -> Callable[..., Form | None]:
    """Decorates a function of a `Place` and other constants, which finds a formula. Any exception means there is none.

    It runs once for each set of arguments, in a thread of its own. So no tracer, autograd mode or checkpoint sees it.
    """
    known = Table[tuple[Any, ...], Any](1024)

    def in_thread(place: Place, *arguments: Any) -> Form | None:
        try:
            return find(place, *arguments)
        except Exception:  # it ran someone else's code, on arguments that the code may not expect
            return None

    @functools.wraps(find)
    def cached(*key: Any) -> Form | None:
        try:
            form = known.get(key, _UNKNOWN)
        except TypeError:  # a setting has become a list, say
            return None
        if form is _UNKNOWN:
            if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing() and key[0].autocast:
                return None  # nothing may wait for the device now
            with ThreadPoolExecutor(1) as thread:
                form = known.add(key, thread.submit(in_thread, *key).result())
        return form

    return cached


class Numbers:
    """Makes up tensors, and leaves PyTorch's random state alone."""

    def __init__(self, place: Place) -> None:
        self._device, self._generator = place.device, torch.Generator().manual_seed(0)

    def __call__(self, shape: Sequence[int], dtype: torch.dtype, scale: Any = 1.0) -> Tensor:
        values = (torch.randn(*shape, generator=self._generator, dtype=torch.float32, device="cpu") + 0.25) * scale
        return values.to(self._device, dtype).requires_grad_()


class _SmoothOnly(TorchDispatchMode):
    """Refuses any other operation, and collects the floats that the smooth ones are given."""

    def __init__(self) -> None:
        super().__init__()
        self.floats: list[float] = []

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = function.overloadpacket.__name__.removesuffix("_"), kwargs or {}
        if function.namespace != "aten" or name not in _SMOOTH or kwargs.get("rounding_mode"):
            raise Mismatch
        self.floats += [each for each in tree_leaves((args, kwargs)) if type(each) is float]
        return function(*args, **kwargs)


class Observed:
    """What some code gives for some inputs: its `results`, and the `floats` that it computes with."""

    def __init__(self, place: Place, code: Callable[..., Any], inputs: Sequence[Tensor]) -> None:
        self._inputs = inputs
        with torch.autocast(place.device.type, place.autocast, place.autocast is not None):
            copies = [each.detach().clone() for each in inputs]
            with torch.no_grad(), _SmoothOnly() as mode:
                without_gradients = tree_leaves(code(*copies))
            self.results: list[Tensor] = tree_leaves(code(*inputs))
        self.floats = list(dict.fromkeys(mode.floats))
        pairs = zip([*copies, *without_gradients], [*inputs, *self.results])
        if not all(torch.equal(a, b) for a, b in pairs) or any(
            _has_own_backward(each.grad_fn) for each in self.results
        ):
            raise Mismatch
        self._upstream = [Numbers(place)(each.shape, each.dtype).detach().flip(-1) for each in self.results]
        self._gradients = torch.autograd.grad(self.results, inputs, self._upstream, materialize_grads=True)

    def misses(self, formula: Callable[..., Any]) -> int | None:
        """Returns how many results of a formula have other bits, or None unless they and their gradients are close."""
        results = tree_leaves(formula(*self._inputs))
        if [(each.shape, each.dtype) for each in results] != [(each.shape, each.dtype) for each in self.results]:
            return None
        coarsest = max(torch.finfo(each.dtype).eps for each in (*self._inputs, *results))
        tolerance = 64 * coarsest if coarsest < 1e-4 else 8 * coarsest
        if not all(_is_close(*pair, tolerance) for pair in zip(results, self.results)):
            return None
        if coarsest < 1e-4:  # in 16 bits the code's own gradients may be far off
            gradients = torch.autograd.grad(results, self._inputs, self._upstream, materialize_grads=True)
            if not all(_is_close(*pair, 4 * tolerance) for pair in zip(gradients, self._gradients)):
                return None
        return sum(int((a != b).sum()) for a, b in zip(results, self.results))

    def best(self, forms: Sequence[Form], formula: Callable[..., Any]) -> Form:
        """Returns the form, which is the formula's first argument, that comes closest. It is the first among equals."""
        misses = [self.misses(functools.partial(formula, form)) for form in forms]
        if all(each is None for each in misses):
            raise Mismatch
        return forms[misses.index(min(each for each in misses if each is not None))]


def _is_close(got: Tensor, want: Tensor, tolerance: float) -> bool:
    """Whether each element is close, for the size of the largest in its row."""
    got, want = got.detach().double(), want.detach().double()
    return bool(((got - want).abs() <= tolerance * want.abs().amax(-1, keepdim=True)).all())


def _has_own_backward(node: Any) -> bool:
    """Whether a gradient passes through an autograd function, which may do anything to it."""
    if node is None:
        return False
    return isinstance(node, BackwardCFunction) or any(_has_own_backward(each) for each, _ in node.next_functions)
