"""Source lines in the PTX, by which Nsight Compute and compute-sanitizer name the line of the user's fusion."""

from __future__ import annotations

from mlir import ir

LINE_INFO = "red.line_info"  # on a module, it makes the pass manager run ADD_SCOPES after red-lower-to-nvvm
ADD_SCOPES = "ensure-debug-info-scope-on-llvm-func{emission-kind=DebugDirectivesOnly}"


def request_line_info(module: ir.Operation) -> None:
    """Marks a module so that its PTX gets `.file` and `.loc` directives from the locations of its ops."""
    module.attributes[LINE_INFO] = ir.UnitAttr.get(module.context)


def has_line_info(module: ir.Operation) -> bool:
    """Whether the module's PTX will have source lines, and so depends on the locations of its ops."""
    return LINE_INFO in module.attributes
