"""What a framework with an autograd and a compiler of its own adds to the calls of fusions and kernels.

The front end and the driver know only these three functions. The package sets them to PyTorch's as it is imported.
"""

from collections.abc import Callable
from typing import Any

is_compiling: Callable[[], Any]  # whether the framework's compiler is tracing the caller
compiled_calls: Callable[[], Any]  # gives what then stands in for a call: `call`, `call_method` and `outside_graph`
recorded_calls: Callable[[], Any]  # gives the class whose objects make those calls of a fusion that need gradients
