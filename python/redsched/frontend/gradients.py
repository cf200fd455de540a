"""`rs.vjp` and `rs.value_and_grad`: fusions that record requests for gradients, which `red-differentiate` answers."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from redsched.dialect.verifier import suggest
from redsched.errors import ArgumentError, at_user
from redsched.frontend.fusion import Fusion
from redsched.frontend.indexing import broadcast_to
from redsched.frontend.promotion import convert, lift, stretch
from redsched.frontend.tensor import Tensor
from redsched.frontend.trace import current, error

Names = str | Sequence[str] | None


def vjp(fusion: Callable[..., Any], wrt: Names = None) -> Fusion:
    """Returns a fusion `g(cotangent, *args, **kwargs)`, which gives a tuple of gradients of the arguments.

    `cotangent` is the gradient of the result. For several results it is a tuple, with None for those that have none.
    `wrt` names the arguments, by default each floating array. A gradient has the shape and type of its argument.
    """
    gradients = _Gradients(fusion, wrt)
    name = "cotangent"
    while name in gradients.signature.parameters:  # as in a vjp of a vjp
        name += "_"
    own = list(gradients.signature.parameters.values())
    first = inspect.Parameter(name, min(own[0].kind, own[0].POSITIONAL_OR_KEYWORD)) if own else None
    signature = inspect.Signature([first, *own] if first else [])
    return gradients.as_fusion("vjp", signature, gradients.from_cotangent)


def value_and_grad(fusion: Callable[..., Any], wrt: Names = None) -> Fusion:
    """Returns a fusion with the same arguments, which gives the results and then the gradients, in one tuple.

    The gradients are those of the sum of the first result. `wrt` is as for `vjp`.
    """
    gradients = _Gradients(fusion, wrt)
    return gradients.as_fusion("value_and_grad", gradients.signature, gradients.with_values)


class _Gradients:
    """The bodies of the fusions that differentiate one other."""

    def __init__(self, fusion: Callable[..., Any], wrt: Names) -> None:
        self._fusion = fusion if isinstance(fusion, Fusion) else Fusion(fusion)
        self._name: str = getattr(self._fusion, "__name__", "fusion")
        self.signature = inspect.signature(self._fusion).replace(return_annotation=inspect.Signature.empty)
        self._wrt = None if wrt is None else (wrt,) if isinstance(wrt, str) else tuple(wrt)
        names = self.signature.parameters
        for name in self._wrt or ():
            if name not in names:
                advice = suggest(str(name), names)
                raise ArgumentError(at_user(f"wrt names {name!r}, no argument of {self._name}; {advice}"))
        if not names or self._wrt == ():
            raise ArgumentError(at_user(f"there is no argument of {self._name} to give the gradient of"))

    def as_fusion(self, suffix: str, signature: inspect.Signature, body: Callable[..., Any]) -> Fusion:
        return self._fusion.wrapped(_Named(f"{self._name}_{suffix}", signature, body, self._fusion))

    def from_cotangent(self, cotangent: Any, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        returned, variables = self._call(args, kwargs)
        is_tuple = isinstance(returned, tuple | list)
        cotangent = [cotangent] if is_tuple and len(returned) == 1 and isinstance(cotangent, Tensor) else cotangent
        return self._request(variables, self._seeds(returned, cotangent))

    def with_values(self, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        returned, variables = self._call(args, kwargs)
        results = tuple(returned) if isinstance(returned, tuple | list) else (returned,)
        if not results or isinstance(results[0], list):
            raise error(f"value_and_grad needs an array as the first result of {self._name}")
        return *results, *self._request(variables, self._seeds(results[0], 1.0))

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, list[Any]]:
        """Traces the fusion. Returns its results, and the variables that stood for the arguments in `wrt`."""
        bound, trace = self.signature.bind(*args, **kwargs), current()
        bound.apply_defaults()
        variables: dict[str, list[Any]] = {}
        for name in self._wrt or bound.arguments:
            if name not in variables:
                bound.arguments[name], found = _as_variables(bound.arguments[name])
                is_gathered = self.signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
                is_list = isinstance(bound.arguments[name], list | tuple) and not is_gathered
                variables[name] = [found] if found and is_list else found
            if self._wrt and not variables[name]:
                raise error(f"'{name}' of {self._name} is not a floating array, so it has no gradient")
        if not any(variables.values()):
            raise error(f"no argument of {self._name} is a floating array, so none has a gradient")
        outer, trace.is_differentiated = trace.is_differentiated, True
        try:
            returned = self._fusion(*bound.args, **bound.kwargs)
        finally:
            trace.is_differentiated = outer
        return returned, [each for name in self._wrt or variables for each in variables[name]]

    def _seeds(self, result: Any, cotangent: Any) -> list[tuple[Tensor, Tensor]]:
        """Pairs each result with its gradient, and leaves out those that have none."""
        if cotangent is None:
            return []
        if isinstance(result, tuple | list):
            if not isinstance(cotangent, tuple | list) or len(cotangent) != len(result):
                wanted = f"a tuple of {len(result)}, with None for those that have no gradient"
                raise error(f"{self._name} has {len(result)} results, so the cotangent must be {wanted}")
            return [pair for each, seed in zip(result, cotangent) for pair in self._seeds(each, seed)]
        if isinstance(cotangent, tuple | list) and len(cotangent) == 1:
            return self._seeds(result, cotangent[0])
        value, seed = lift(result), lift(cotangent)
        if not value.dtype.is_float:
            raise error(f"a result of {self._name} is {value.dtype}, which has no gradient; its cotangent must be None")
        if seed.ndim and (seed.ndim != value.ndim or not all(map(value.trace.equate, seed.extents, value.extents))):
            shapes = (value.trace.show(each.extents) for each in (value, seed))
            raise error("a result of {} has the shape {}, but its cotangent has {}".format(self._name, *shapes))
        return [(value, broadcast_to(seed.astype(value.dtype.compute), value.shape))]

    def _request(self, variables: list[Any], seeds: list[tuple[Tensor, Tensor]]) -> tuple[Any, ...]:
        pairs = [stretch(each.record, each.extents) for pair in seeds for each in pair]

        def gradient(variable: Any) -> Any:
            if isinstance(variable, list):
                return list(map(gradient, variable))
            if not pairs:
                return broadcast_to(0.0, variable.shape).astype(variable.dtype)
            record = current().record(
                "red.gradient", [variable.record, *pairs], variable.extents, variable.record.element
            )
            return Tensor(record, variable.dtype)

        return tuple(map(gradient, variables))


def _as_variables(value: Any) -> tuple[Any, list[Tensor]]:
    """Returns an argument with a new variable in place of each floating array, and those variables."""
    if isinstance(value, dict):
        items, found = _as_variables(list(value.values()))
        return dict(zip(value, items)) if found else value, found
    if type(value) in (list, tuple):
        pairs = [_as_variables(item) for item in value]
        return type(value)(item for item, _ in pairs), [each for _, found in pairs for each in found]
    if not isinstance(value, Tensor) or value.weak or not value.dtype.is_float:
        return value, []
    # In the type that it is computed in, so that a gradient that is used further is not rounded first.
    source = stretch(convert(value.record, value.dtype.compute), value.extents)
    variable = Tensor(value.trace.record("red.variable", [source], value.extents, source.element), value.dtype)
    return variable, [variable]


class _Named:
    """A function with another name and signature. Unlike a closure, it can be pickled."""

    def __init__(self, name: str, signature: inspect.Signature, body: Callable[..., Any], inner: Fusion) -> None:
        self.__name__, self.__signature__, self._body = name, signature, body
        self.__wrapped__ = inner  # this is how what the inner fusion reads from outside is found, and watched

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._body(*args, **kwargs)
