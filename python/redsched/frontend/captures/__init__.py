"""Watching the values that a fusion reads from outside its arguments, since its kernel has them compiled in.

`record` runs the trace under a profile hook (`recorder`), which tells it what code runs. Code reaches outside values
only through the names that it mentions (`mentions`), so `reach` follows those names from the function and notes each
value on the way. The notes become a `Watch`. `libraries` says what is assumed of code that is not followed, and
`tensors` sees what is read from PyTorch's tensors.
"""

from redsched.frontend.captures.keys import freeze
from redsched.frontend.captures.recorder import record
from redsched.frontend.captures.watch import NOTHING_READ, Watch

__all__ = ["NOTHING_READ", "Watch", "freeze", "record"]
