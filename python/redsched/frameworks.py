"""What a framework with an autograd and a compiler of its own adds to the calls of fusions and kernels.

The front end and the driver know only these functions. The package sets them as it is imported: the last to JAX's.
"""

from collections.abc import Callable
from typing import Any

is_compiling: Callable[[], Any]  # whether the framework's compiler is tracing the caller
compiled_calls: Callable[[], Any]  # gives what then stands in for a call: `call`, `call_method` and `outside_graph`
recorded_calls: Callable[[], Any]  # gives the class whose objects make those calls of a fusion that need gradients
# From the arguments of a call: if a transformation is tracing one of them, the function that then makes the call.
transformed_call: Callable[[tuple[Any, ...]], Any]
