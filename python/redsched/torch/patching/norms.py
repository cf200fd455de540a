"""Modules that compute an RMS norm or a layer norm, with or without a gate."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

import redsched as rs
from redsched.ops.checks import wide
from redsched.torch import dynamo, library, norms, ranks
from redsched.torch.patching import methods, probes
from redsched.torch.patching.probes import Place, Settings

_NAMES = "_redsched_norm"  # the attribute that holds the names of a patched norm's settings and parameters


class Form(NamedTuple):
    """What a norm computes."""

    centred: bool
    eps: float
    weight: str | None  # the names of its parameters
    bias: str | None
    offset: float  # what is added to the weight
    gate: str | None  # whether silu(gate) is multiplied in "before" the norm or "after" it
    rounded: torch.dtype | None = None  # the 16-bit type in which the normalised values meet the weight
    dtype: torch.dtype = torch.float32
    keeps_layout: bool = False  # whether a transposed input gives a transposed result


@rs.fusion(static=("offset", "rounded", "dtype"))
def _norm(
    x: Any,
    gate: Any,
    weight: Any,
    bias: Any,
    eps: float,
    centred: bool,
    offset: float,
    when: Any,
    rounded: Any,
    dtype: Any,
) -> Any:
    opening = None if gate is None else wide(gate) * rs.sigmoid(wide(gate))
    y = wide(x) * opening if when == "before" else wide(x)
    y = (rs.ops.layer_norm(y, None, None, eps) if centred else rs.ops.rms_norm(y, None, eps))[0]
    y = y if rounded is None else wide(y.astype(rounded))
    if weight is not None:
        y = y * (wide(weight) + offset if offset else weight)
    y = y if bias is None else y + bias
    return (y * opening if when == "after" else y).astype(dtype)


def _formula(names: list[str], form: Form, *tensors: Tensor) -> Tensor:
    """`_norm` in PyTorch. The tensors are the parameters with those names, then x, and then any gate."""
    x, *gate = (each.to(library.wide_type(each.dtype)) for each in tensors[len(names) :])
    parameters = {name: each.to(x.dtype) for name, each in zip(names, tensors)}
    y = x * functional.silu(gate[0]) if form.gate == "before" else x
    y = y - y.mean(-1, keepdim=True) if form.centred else y
    y = y * torch.rsqrt(y.square().mean(-1, keepdim=True) + form.eps)
    y = y if form.rounded is None else y.to(form.rounded).to(x.dtype)
    y = y if form.weight is None else y * (parameters[form.weight] + form.offset)
    y = y if form.bias is None else y + parameters[form.bias]
    return (y * functional.silu(gate[0]) if form.gate == "after" else y).to(form.dtype)


@probes.probe
def _form_of(
    place: Place,
    cls: type,
    forward: Any,
    settings: Settings,
    parameters: tuple[tuple[str, torch.dtype | None], ...],
    dtypes: tuple[torch.dtype, ...],
    rank: int,
    width: int,
) -> Form:
    """`dtypes` are those of x and of any gate. A parameter whose type is None is None itself."""
    names = [name for name, dtype in parameters if dtype]

    def code(*tensors: Tensor) -> Any:
        members = dict(parameters) | dict(zip(names, tensors))
        result = probes.run_as_module(cls, forward, settings, members, *tensors[len(names) :])
        return result if isinstance(result, Tensor) else None

    def observe(place: Place, types: list[torch.dtype], scale: Any) -> probes.Observed:
        numbers, shape = probes.Numbers(place), (*(3, 2, 5, 2, 2, 2)[: rank - 1], width)
        scales = [1.0] * len(names) + [scale, 1.0]
        shapes = [(width,)] * len(names) + [shape, shape]
        return probes.Observed(place, code, list(map(numbers, shapes, types, scales)))

    # The formula is found in float32, at sizes where eps is everything and where it is nothing. Then the rounding.
    types, formula = [dtype for _, dtype in parameters if dtype] + list(dtypes), functools.partial(_formula, names)
    exact = [observe(Place(), [torch.float32] * len(types), scale) for scale in (1e-7, 3e-3, 1.0, 1e3)]
    roles = {*itertools.permutations([*names, None, None], 2)}
    gates = ("before", "after") if len(dtypes) > 1 else (None,)
    choices = itertools.product((False, True), [*exact[0].floats, 0.0], sorted(roles, key=str), (0.0, 1.0), gates)
    forms = (Form(centred, eps, w, b, offset, gate) for centred, eps, (w, b), offset, gate in choices)
    form = next(it for it in forms if all(each.misses(functools.partial(formula, it)) is not None for each in exact))
    transposed = [torch.ones(width)] * len(names) + [torch.ones(2, 3, width).transpose(0, 1)] * len(dtypes)
    form = form._replace(keeps_layout=rank > 2 and not code(*transposed).is_contiguous())
    actual = observe(place, types, 1.0)
    roundings = [None, *(each for each in dict.fromkeys(types) if each.itemsize == 2)]
    return actual.best([form._replace(rounded=each, dtype=actual.results[0].dtype) for each in roundings], formula)


def _form_in_graph(device: Tensor, cls: type, forward: Any, settings: Any, *rest: Any) -> Form | None:
    """As `_form_of`, where numbers may be symbolic. The graph is then guarded on their values."""

    def fixed(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(fixed, value))
        return (
            int(value)
            if isinstance(value, torch.SymInt)
            else float(value)
            if isinstance(value, torch.SymFloat)
            else value
        )

    return _form_of(probes.place_of(device), cls, forward, *fixed((settings, *rest)))


def _forward(self: Any, *args: Any, **kwargs: Any) -> Any:
    cls, names = type(self), getattr(self, _NAMES, None)
    if names is None or not args or len(args) + len(kwargs) > 2 or kwargs.keys() - {names[2]}:
        return cls.forward(self, *args, **kwargs)
    x, gate = args[0], [*args, *kwargs.values(), None][1]
    parameters = {name: getattr(self, name, None) for name in names[1]}
    tensors = x, gate, *parameters.values()
    fits = library.takes(*tensors) or (ranks.takes(*tensors) and ranks.are_cut_alike(*tensors))
    fits = fits and x.dim() > 0 and (gate is None or gate.shape == x.shape)
    if not (fits and all(each is None or each.shape == x.shape[-1:] for each in parameters.values())):
        return cls.forward(self, *args, **kwargs)
    types = tuple([(name, None if each is None else each.dtype) for name, each in parameters.items()])
    dtypes = (x.dtype,) if gate is None else (x.dtype, gate.dtype)
    call = probes.settings_of(self, names[0]), types, dtypes, x.dim(), x.shape[-1]
    if torch.compiler.is_dynamo_compiling():
        form = dynamo.while_tracing(_form_in_graph, x, dynamo.Same(cls), dynamo.Same(cls.forward), *call)
    elif torch.compiler.is_exporting():
        form = _form_in_graph(x, cls, cls.forward, *call)
    else:
        form = _form_of(probes.place_of(x), cls, cls.forward, *call)
    if form is None:
        probes.report_change(f"a {cls.__name__}")
        return cls.forward(self, *args, **kwargs)
    form = Form(*form)
    weight, bias = parameters.get(form.weight), parameters.get(form.bias)
    if not (form.keeps_layout and _is_permuted(x)):
        return _apply(form, x, gate, weight, bias)
    # A later view may count on the layout of the result.
    if gate is None and x.dim() == 4 and not _is_permuted(x.transpose(1, 2)):
        return _apply(form, x.transpose(1, 2), None, weight, bias).transpose(1, 2)
    return cls.forward(self, *args, **kwargs)


def _is_permuted(x: Tensor) -> bool:
    if x.is_contiguous():
        return False
    strides = [stride for size, stride in zip(x.shape, x.stride()) if size > 1 and stride]
    return any(outer < inner for outer, inner in zip(strides, strides[1:]))  # noqa: RUF007 (Dynamo has no pairwise)


def _apply(form: Form, x: Tensor, gate: Tensor | None, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    if form.rounded is None and gate is None and not ranks.is_dtensor(x):
        return norms.norm(x, weight, bias, None, form.centred, form.eps, form.offset, form.dtype, x.dtype)[0]
    return _norm(x, gate, weight, bias, form.eps, form.centred, form.offset, form.gate, form.rounded, form.dtype)


def _forward_for(cls: Any) -> Callable[..., Any]:
    return methods.with_signature_of(cls.forward, _forward)


def swap(module: nn.Module) -> bool:
    """Gives a module redsched's kernels if it computes a norm, and returns whether it does."""
    cls, parameters = type(module), module._parameters
    shapes = {tuple(each.shape) for each in parameters.values() if each is not None}
    inputs = list(inspect.signature(cls.forward).parameters)[1:]
    if any(module.children()) or len(shapes) > 1 or len(parameters) > 2 or len(inputs) not in (1, 2):
        return False
    shape = shapes.pop() if shapes else getattr(module, "normalized_shape", (64,))
    if not (isinstance(shape, tuple) and len(shape) == 1 and methods.is_free(module, "forward")):
        return False
    names = probes.setting_names(module)
    types = tuple((name, None if each is None else torch.float32) for name, each in parameters.items())
    call = probes.settings_of(module, names), types, (torch.float32,) * len(inputs), 3, shape[0]
    if _form_of(Place(), cls, cls.forward, *call) is None:
        return False
    vars(module)[_NAMES] = names, tuple(parameters), inputs[-1]
    methods.attach(module, "forward", _forward_for)
    return True
