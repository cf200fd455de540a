"""torch-mlir prints `cumsum` and `cumprod` in a dialect of its own, which no other build of MLIR can parse."""

from __future__ import annotations

import re

COMBINER = "tm_tensor.combiner"  # the attribute that marks a cast as such a scan, and names the op of its body
_SCAN = re.compile(
    r"tm_tensor\.scan dimension\((?P<axis>\d+)\) inclusive\(true\)\s+ins\((?P<input>%[\w$.#-]+) :[^()]*\)"
    r"\s+outs\([^()]*\)\s*\{[^{}=]*= (?P<op>arith\.\w+) [^{}=]*\}"
    r"\s*-> (?P<types>(?P<type>tensor<[^<>]*>), tensor<[^<>]*>)"
)


def with_scans_as_casts(text: str) -> str:
    """Returns the text with a marked cast for each `tm_tensor.scan`, for convert-linalg-to-red. No line moves."""

    def as_cast(scan: re.Match[str]) -> str:
        marks = f'{{{COMBINER} = "{scan["op"]}", tm_tensor.dimension = {scan["axis"]}}}'
        cast = f"builtin.unrealized_conversion_cast {scan['input']} : {scan['type']} to {scan['types']} {marks}"
        return cast + "\n" * scan[0].count("\n")

    return _SCAN.sub(as_cast, text)
