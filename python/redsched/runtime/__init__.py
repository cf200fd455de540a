"""Running PTX by its plan. Nothing here imports MLIR."""
