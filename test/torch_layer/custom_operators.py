"""A user's own operators, which hold the compiler to what it promises them."""

import torch


@torch.library.custom_op("generated::read_as_dense", mutates_args=(), tags=[torch.Tag.needs_fixed_stride_order])
def read_as_dense(x: torch.Tensor) -> torch.Tensor:
    """A copy, if x is contiguous. Like a kernel that was written for that, it does not look at the strides."""
    return x.as_strided([x.numel()], [1]).view(x.shape).clone()


read_as_dense.register_fake(lambda x: x.new_empty(x.shape))
read_as_dense.register_autograd(lambda context, gradient: gradient)


@torch.library.custom_op("generated::add_into", mutates_args=("total",))
def add_into(total: torch.Tensor, x: torch.Tensor) -> None:
    total.add_(x)
