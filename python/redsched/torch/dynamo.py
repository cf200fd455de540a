"""Running ordinary Python once, while Dynamo traces a graph, to decide what goes into that graph."""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._dynamo import variables
from torch._dynamo.comptime import comptime
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import GlobalStateSource

import redsched as rs


class Same(NamedTuple):
    """Marks an argument of `while_tracing` that may be any object. The graph then serves only that very one."""

    value: Any


class _NotInGraph(Exception):
    """An argument has no value until the graph runs."""


def while_tracing(function: Callable[..., Any], *arguments: Any) -> Any:
    """Returns `function(*arguments)`, which runs once, on fake tensors and symbolic numbers.

    The arguments are those, constants, types and `Same`s, in lists and tuples. The result is made of constants, tuples,
    and tensors and numbers from among the arguments. If an argument is anything else, or if the function raises one of
    redsched's errors, the graph breaks here and None is returned.
    """
    answer, refusal = None, ""
    comptime(_answer)
    if refusal:
        torch._dynamo.graph_break(msg=refusal)
    return answer


def _answer(context: Any) -> None:
    """Sets the local variables of `while_tracing`."""
    known = context._i_will_not_complain_if_bc_breaks_InstructionTranslator().symbolic_locals
    traced: dict[int, Any] = {}
    try:
        answer = known["function"].as_python_constant()(*_value_of(known["arguments"], traced))
        known["answer"] = _variable_of(answer, traced)
    except (_NotInGraph, rs.Error) as error:
        known["refusal"] = variables.ConstantVariable.create(str(error))


def _value_of(variable: Any, traced: dict[int, Any]) -> Any:
    """Returns what a variable of Dynamo's stands for. `traced` gets those that are part of the graph, by value."""
    variable = variable.realize()
    if isinstance(variable, variables.TensorVariable | variables.SymNodeVariable):
        value = variable.as_proxy().node.meta["example_value"]
        traced[id(value)] = variable
        return value
    kind = variable.python_type()
    if kind is Same:
        return _object_of(variable.items[0].realize())
    if kind in (list, tuple, torch.Size):
        return (list if kind is list else tuple)(_value_of(item, traced) for item in variable.items)
    if kind is rs.DType:
        return _object_of(variable)
    if kind in (bool, int, float, str, types.NoneType, torch.dtype):
        return variable.as_python_constant()
    raise _NotInGraph(f"a graph cannot hold a {kind.__name__} as an argument of redsched's")


def _object_of(variable: Any) -> Any:
    if variable.source is not None:
        install_guard(variable.source.make_guard(GuardBuilder.ID_MATCH))
        if isinstance(variable, variables.UserDefinedObjectVariable):
            return variable.value
    if issubclass(variable.python_type(), types.FunctionType | type) and variable.is_python_constant():
        return variable.as_python_constant()
    raise _NotInGraph(f"this {variable.python_type().__name__} must be made outside the compiled code")


def _variable_of(value: Any, traced: dict[int, Any]) -> Any:
    if isinstance(value, Tensor | torch.SymInt):
        if id(value) not in traced:
            raise _NotInGraph("a graph cannot hold a tensor that is a default; pass it as an argument")
        return traced[id(value)]
    if isinstance(value, tuple | list):
        return variables.TupleVariable([_variable_of(item, traced) for item in value])
    return variables.ConstantVariable.create(value)


def guard_on(holds: Callable[[], bool], description: str) -> None:
    """Makes the graph that Dynamo is tracing, if there is one, serve only while `holds()` is true."""

    def add(builder: Any, guard: Any) -> None:
        builder.guard_manager.root.add_lambda_guard(lambda _: holds(), [description], None)

    if context := torch._guards.TracingContext.try_get():
        context.guards_context.dynamo_guards.add(GlobalStateSource().make_guard(add), collect_debug_stack=False)


@torch.compiler.disable
def outside_graph(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Makes a call that breaks the graph."""
    return function(*args, **kwargs)
