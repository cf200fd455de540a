"""The benchmark: redsched beside every peer that is installed. It needs PyTorch and a GPU."""
