"""Settings of the whole process, which autograd's threads must see too."""

from __future__ import annotations

import os
import weakref

from redsched.errors import ArgumentError, at_user
from redsched.runtime.recognition import CallCache

call_caches = weakref.WeakSet[CallCache]()  # those of all fusions, whose shortcuts serve one setting only
_batch_invariant = os.environ.get("REDSCHED_BATCH_INVARIANT") == "1"


def is_batch_invariant() -> bool:
    """Returns whether `Schedule(batch_invariant=True)` is the default of every fusion."""
    return _batch_invariant


def set_batch_invariant(enabled: bool) -> bool:
    """Makes `Schedule(batch_invariant=True)` the default of every fusion from now on. Gives the earlier setting."""
    global _batch_invariant
    if not isinstance(enabled, bool):
        raise ArgumentError(at_user(f"set_batch_invariant takes True or False, not {enabled!r}"))
    earlier, _batch_invariant = _batch_invariant, enabled
    for calls in list(call_caches):
        calls.clear()
    return earlier
