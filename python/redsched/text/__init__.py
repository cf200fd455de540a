"""Reading MLIR text and bytecode from outside, and refusing what MLIR itself would crash on or ignore."""
