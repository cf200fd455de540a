"""The lines that random PyTorch programs are made of, and the inputs that they ask for.

A line rewrites `x`, or adds to `facts` or `watched`. In it {d} and {e} are two different dimensions of x, {k} is a
small number, and {n} is the line's own number. A name from INPUTS in braces is a new argument, whose shape follows from
x's, and one from CHOICES is one of its texts.
"""

import torch

VIEWS = [
    "x = x.transpose({d}, {e})",
    "x = x.movedim({d}, -1).contiguous()",
    "x = x.flatten(0, 1)",
    "x = x.flatten(-2)",
    "x = x.flatten(0, 1).softmax(-1).view(x.shape)",
    "x = x.flatten(1).log_softmax(-1).reshape(x.shape)",
    "x = x.reshape(-1, x.shape[-1]).square().mean(-1).view(x.shape[:-1])",
    "x = x.unflatten(-1, (2, -1))",
    "x = x.unsqueeze({d})",
    "x = x.select({d}, 0)",
    "x = x[:, :-1]",
    "x = x[1:]",
    "x = x[..., ::2]",
    "x = x[:, 1:] - x[:, :-1]",
    "x = x[: (x.shape[0] + 1) // 2]",
    "x = torch.cat([x, x.tanh()], {d})",
    "x = x.repeat_interleave(2, {d})",
    "x = x.flip({d})",
    "x = x.repeat([1 + (at == {d} % x.dim()) for at in range(x.dim())])",
    "a, b = x.chunk(2, -1); x = x * {last} + torch.cat([-b, a], -1)",
    "a, b = x.chunk(2, -1); x = F.silu(a) * b",
    "x = torch.stack([x, x * {same}], {d})",
    "x = F.pad(x, (1, 2), value=0.5)",
    "x = x.clone(); x[..., 1:3] = x[..., :2] * 2",
]
ELEMENTWISE = [
    "x = x * {same} + 0.5",
    "x = x + {along_d}",
    "x = F.silu(x) * {last}",
    "x = F.gelu(x + {last})",
    "x = x @ {matrix}",
    "x = x * x.shape[{d}] ** -0.5",
    "x = x / (x.shape[{d}] + {k})",
    "x = (x + {count}) / 8",
    "x = x / {temperature}",
]
NORMS = [
    "x = F.layer_norm(x, x.shape[-1:], {last}, {last}, 0.01)",
    "x = F.layer_norm(x, x.shape[-2:], eps=0.01)",
    "x = F.rms_norm(x, x.shape[-1:], {last}, 0.01)",
    "x = (x.float() * torch.rsqrt(x.float().pow(2).mean({d}, keepdim=True) + 0.01)).to(x.dtype)",
    "x = F.group_norm(x, 2, {channel}, {channel}, 0.01)",
    "x = F.group_norm(x, 1, eps=0.01)",
    "x = F.instance_norm(x, weight={channel}, bias={channel}, eps=0.01)",
    "x = F.batch_norm(x, None, None, {channel}, {channel}, True, eps=0.01)",
    "x = F.normalize(x + {same}, dim={d}, eps=0.1)",
    "x = (x - x.mean(({d}, {e}), keepdim=True)) / (x.var(({d}, {e}), correction=0, keepdim=True) + 0.1).sqrt()",
    "x = x.softmax({d})",
    "x = (x * 1.5).log_softmax({d})",
]
REDUCTIONS = [
    "x = x.sum({d})",
    "x = x.mean({d}, keepdim=True) + x",
    "x = x.mean(({d}, {e}))",
    "x = x.logsumexp({d})",
    "x = x.var({d})",
    "x = x - x.mean()",
    "x = F.cosine_similarity(x + {same}, {same}, {d}, 0.1)",
]
LOSSES = [
    "x = F.cross_entropy(x, {class_of_dim_1}, reduction='none')",
    "x = F.cross_entropy(x, {class_of_dim_1}, label_smoothing=0.1)",
    "x = F.cross_entropy(x.flatten(0, -2), {class_of_last}.flatten(), ignore_index=0, reduction='sum')",
    "x = F.cross_entropy(x[:, :-1].flatten(0, 1).float(), {class_of_last}[:, 1:].flatten()).to(x.dtype)",
    "x = F.mse_loss(x, {same})",
    "x = F.kl_div(x.log_softmax(-1), {same}.softmax(-1), reduction='none').sum(-1)",
    "x = F.binary_cross_entropy_with_logits(x, {same}.sigmoid(), reduction='none').mean({d})",
]
MASKS = [
    "x = x.masked_fill({mask}, -30.0).softmax({d})",
    "m = {mask}; x = (x * m).sum({d}) / m.sum({d}).clamp(min=1)",
    "x = torch.where({mask}.any({d}, keepdim=True), x, -x)",
    "x = (x * (torch.arange(x.shape[-1], device=x.device) < {count})).sum(-1)",
    "i = torch.arange(x.shape[-1], device=x.device); j = torch.arange(x.shape[-2], device=x.device); "
    "x = x.masked_fill(i > j[:, None], -torch.inf).softmax(-1)",
]
GATHERS = [
    "x = x.log_softmax(-1).gather(-1, {class_of_last}[..., None])[..., 0]",
    "x = x.gather({d}, {index_along_d}).sum({e})",
    "x = x - x.gather(-1, {class_of_last}[..., None]).mean(0)",
]
# A rounding can move the gradient of these to another element, so they are drawn only in float32.
SHARP = [
    "x = (x * {same}).amax({d})",
    "x = x - (x + {same}).min({d}, keepdim=True).values",
    "x = torch.linalg.vector_norm(x + {same}, math.inf, {d})",
    "x = (x + {same}).clamp(-1, 1).relu().sum({d})",
]

CONTROL_FLOW = [
    "x = cond({sign} > 0, lambda h: h.softmax(-1), lambda h: h.log_softmax(-1), ((x @ {matrix}).tanh(),))",
    "x = cond({sign} > 0, lambda h: h - h.mean({d}, True), lambda h: h.softmax({e}) * h, (x.tanh().contiguous(),))",
    "x = cond({sign} > 0, lambda h, w: h.softmax(-1) * w, lambda h, w: h + w.sum(), (x.contiguous() * 2, {last}))",
]
SUBGRAPHS = [
    "x = nested_block(nested_block((x @ {matrix}).tanh()).tanh())",
    "x = nested_block(x.tanh()) + x",
    "x = checkpoint(lambda h: F.layer_norm(h, h.shape[-1:], eps=0.01).softmax({d}), x, use_reentrant=False)",
]
CUSTOM_OPERATORS = [
    "x = read_as_dense(x.softmax({d}).contiguous())",
    "x = read_as_dense(x.movedim(1, -1).contiguous().movedim(-1, 1).softmax(1).contiguous())",
    "x = x + read_as_dense({image}.softmax(1).contiguous())[:, 1].sum()",
    "x = x * read_as_dense(F.group_norm({image}, 2).contiguous())[1, 2].mean()",
    "b = {state}; add_into(b, x.detach().softmax({d})); x = x + b.mean({d}, keepdim=True)",
    "b = {state}.softmax({d}); x = x + b.amax({e}, keepdim=True); add_into(b, x.detach()); x = x + b.mean({e}, True)",
]
DROP_INS = [
    "x = drop_in.rms_norm(x, x.shape[-1:], {last}, 0.01)",
    "x = drop_in.layer_norm(x, x.shape[-1:], {last}, {last}, 0.01)",
    "x = drop_in.softmax(x * 2, {d})",
]
MUTATIONS = [
    "{state}.mul_(0.9).add_(x.detach().mean({d}, keepdim=True), alpha=0.1)",
    "b = {state}; b.copy_(b.softmax({d})); x = x + b",
    "b = {state}; x = x + b.mean({d}, keepdim=True); b.zero_()",
    "b = {state}; x = (x * b.clone() + b.amax({d}, keepdim=True)).sin(); b.mul_(-2)",
    "b = {state}; old = b.clone(); b.sub_(b.mean({d}, keepdim=True)); x = x + old * b",
    "b = {state}; b[..., :1].mul_(2); b.transpose({d}, {e}).add_(1); x = x + b.softmax(-1)",
    "b = {state}; row = b[0]; b.div_(b.abs().amax({d}, keepdim=True) + 1); x = x + row",
    "{state}.select({d}, 0).copy_(x.detach().logsumexp({d}))",
    "x = F.batch_norm(x, {statistic}, {statistic}, {channel}, {channel}, True, eps=0.01)",
    "x = x.softmax({d}) * 2; x.select({e}, 0).sub_(1)",
    "x = x.flatten(0, -2).clone(); x.fill_diagonal_(-30.0); x = x.log_softmax(-1)",
]
CASTS = [
    "x = (x.to({narrow}) * 3).to(x.dtype).softmax({d})",
    "x = (x.bfloat16() * {last}.bfloat16()).to(x.dtype)",
    "x = x - x.to({narrow}).mean({d}, keepdim=True).to(x.dtype)",
]
# A product that is contracted with the subtraction of its own maximum makes these rows NaN.
MASKED_ROWS = [
    "x = x + ({masked_scores} * {row_scale}).softmax(-1)",
    "x = x * ({masked_scores} / {row_scale}).softmax(-1)",
    "x = x + ({masked_scores} * 0.3).softmax(-1)",
]
# A backward pass may overwrite these products, unless it is to run twice.
SAVED_PRODUCTS = [
    "x = F.layer_norm(x.flatten(0, -2) @ {matrix}, (12,), eps=0.01).tanh()",
    "x = (x.flatten(0, -2) @ {matrix}).softmax(-1).square()",
]
SMALL_RESULTS = ["x = (x @ {matrix})[-1].softmax(-1)", "x = (x @ {matrix})[:1].log_softmax(-1)"]
STREAMS = [
    "main = torch.cuda.current_stream(); side.wait_stream(main)\n"
    "with torch.cuda.stream(side): y = x.softmax({d})\n"
    "z = x.mean({d}, keepdim=True); main.wait_stream(side); x = y + z",
    "y = (x @ {matrix}).log_softmax(-1); main = torch.cuda.current_stream(); side.wait_stream(main)\n"
    "with torch.cuda.stream(side): z = y - y.mean(-1, keepdim=True)\n"
    "main.wait_stream(side); x = z + y.mean(-1, keepdim=True)",
]

# A fact is true whatever the rounding, so it needs no tolerance. It must hold wherever it holds in eager PyTorch.
PICKS = [
    "p = {value}; top = p.topk(2).values[..., -1:]; facts[{n}] = ((p >= top).sum(-1) >= 2) & ((p > top).sum(-1) < 2)",
    "p = {value}; facts[{n}] = (p == p.kthvalue(2, keepdim=True).values).any(-1)",
    "p = {value}; facts[{n}] = (p == p.gather(-1, {class_of_last}[..., None])).any(-1)",
    "p = {value}; facts[{n}] = (p == p[..., 1:2]).any(-1)",
    "p = {value}; facts[{n}] = (p == p.select({d}, 0).unsqueeze({d})).any({d})",
    "p = {value}; facts[{n}] = (p == p.amax({d}, keepdim=True)).any({d})",
    "p = {value}; facts[{n}] = p.gather(-1, p.argmax(-1, keepdim=True)) == p.amax(-1, keepdim=True)",
    "p = {value}; facts[{n}] = (p.amax({d}).amax() == p.amax({e}).amax()) & (p == p.amax()).any()",
    "facts[{n}] = ((x + 50 * {mask}) / 1.3).log_softmax(-1).gather(-1, {class_of_last}[..., None]) <= 0",
]
QUOTIENTS = [
    "w, by = {whole}, {divisor}; facts[{n}] = ((w * by / by).{step} == w).all(-1)",
    "w, by = {whole}, {row_divisor}; facts[{n}] = ((w * by / by).{step} == w).all(-1)",
    "w, by = {whole}, {divisor}; facts[{n}] = ((w * by / by >= w) & (w * by / by <= w)).all(-1)",
    "w, by = 2 * {whole}, {row_divisor}; facts[{n}] = (((w + 0.5) * by / by).round() == w).all(-1)",
    "w = {whole} * {row_divisor}; facts[{n}] = (w / w.amax(-1, keepdim=True)).{step}.amax(-1) == 1",
]
ROUNDINGS = [
    "v = {wide}; facts[{n}] = ((v.bfloat16() * {unit}).float() - v).abs().amax(-1) > 0",
    "v = {wide}; facts[{n}] = ((v.bfloat16() / {unit}).float() - v).abs().sum(-1) > 0",
    "v = {wide}; facts[{n}] = (v.to({narrow}).float() - v).square().sum(-1) > 0",
]
RANDOM_NUMBERS = [
    "u = torch.rand(4, 2048, dtype={narrow}, device=x.device); facts[{n}] = (u.amax(-1) < 1) & (u.amin(-1) >= 0)",
    "facts[{n}] = torch.rand(4, 2048, dtype={narrow}, device=x.device).float() < 1",
    "facts[{n}] = (-(-torch.rand(4, 2048, dtype={narrow}, device=x.device).log()).log()).amax(-1) < math.inf",
    "z = {sure_logits}; t = (z - (-torch.rand_like(z).log()).log()).argmax(-1); facts[{n}] = (t >= 5) & (t < 9)",
]
# What is `watched` is differentiated too, and GRADIENT_FACTS says what must then hold for the line's input.
DROPOUT = [
    "h = {dropped}; watched[{n}] = F.dropout(h * h, 0.5)",
    "h = {dropped}.to({narrow}); watched[{n}] = F.dropout(h * h, 0.25) * h.detach().sum(-1, keepdim=True).rsqrt()",
    "h = {dropped}.to({narrow}); watched[{n}] = h * h * (torch.rand_like(h) < 0.5)",
    "watched[{n}] = checkpoint(lambda h: F.dropout(h * h, 0.5), {dropped}, use_reentrant=False)",
]
EXTREMES = [
    "h = {pooled}.to({narrow}); h = h.softmax(-1) * h; i = torch.arange(8, device=x.device) % 3; "
    "watched[{n}] = h.new_zeros(3, 16).index_reduce(0, i, h, '{extreme}', include_self=False)",
    "h = {pooled}.to({narrow}); watched[{n}] = (h.softmax(-1) * h).{extreme}(0)",
]
GRADIENT_FACTS = {
    "dropped": lambda value, gradient: (value != 0) == (gradient != 0),
    "pooled": lambda value, gradient: gradient.isfinite(),
}

INGREDIENTS = {
    "torch.cond": CONTROL_FLOW,
    "subgraphs": SUBGRAPHS,
    "custom operators": CUSTOM_OPERATORS,
    "drop-ins": DROP_INS,
    "mutation": MUTATIONS,
    "16-bit casts": CASTS,
    "masked rows": MASKED_ROWS,
    "saved products": SAVED_PRODUCTS,
    "picked copies": PICKS,
    "quotients": QUOTIENTS,
    "rounding errors": ROUNDINGS,
    "random numbers": RANDOM_NUMBERS,
    "dropout": DROPOUT,
    "extremes": EXTREMES,
}
CHOICES = {
    "narrow": ["torch.bfloat16", "torch.bfloat16", "torch.float16"],
    "value": [
        *("x.softmax(-1)", "x.softmax(-1)", "x.softmax(0)", "(x / 1.3).log_softmax(-1)", "x.sigmoid() / 3"),
        *("x.tanh().exp() / (x.abs().sum(-1, keepdim=True) + 1)", "F.layer_norm(x, x.shape[-1:], eps=0.01)"),
    ],
    "step": ["floor()", "ceil()", "trunc()", "int()", "long()"],
    "divisor": ["7", "41", "49", "55"],
    "extreme": ["amax", "amin"],
}


def floats(x, *shape):
    # Values of a 16-bit type are drawn even for float64, so that every type gets the same inputs.
    return torch.randn(shape, device=x.device).to(torch.bfloat16).to(x.dtype).requires_grad_()


def _integers(x, low, high, shape):
    return torch.randint(low, high, tuple(shape), device=x.device)


def _indices(x, dim, shape):
    if not x.shape[dim]:
        raise IndexError("no index is in range")  # on a GPU that would be an assertion, which ends the context
    return _integers(x, 0, x.shape[dim], shape)


def _masked_scores(x):
    scores = floats(x, *x.shape).detach()
    scores[::2] = -1e30
    return scores.requires_grad_()


def _sure_logits(x):
    """Only infinite noise lets a token beat 5 to 8. They are four, as a uniform number of 0 rules one out."""
    logits = torch.zeros(4, 2048, dtype=torch.bfloat16, device=x.device)
    logits[:, 5:9] = 60
    return logits


INPUTS = {
    "same": lambda x, d: floats(x, *x.shape),
    "last": lambda x, d: floats(x, x.shape[-1]),
    "channel": lambda x, d: floats(x, x.shape[1]),
    "along_d": lambda x, d: floats(x, x.shape[d], *[1] * (x.dim() - 1 - d)),
    "matrix": lambda x, d: (floats(x, x.shape[-1], 12).detach() / 4).requires_grad_(),
    "image": lambda x, d: floats(x, 2, 4, 3, 5).detach().contiguous(memory_format=torch.channels_last),
    "mask": lambda x, d: torch.rand(x.shape, device=x.device) < 0.4,
    "class_of_last": lambda x, d: _indices(x, -1, x.shape[:-1]),
    "class_of_dim_1": lambda x, d: _indices(x, 1, x.shape[:1] + x.shape[2:]),
    "index_along_d": lambda x, d: _indices(x, d, (*x.shape[:d], 3, *x.shape[d + 1 :])),
    "count": lambda x, d: int(torch.randint(-3, 9, ())),
    "temperature": lambda x, d: int(torch.randint(4, 16, ())) / 8,
    "sign": lambda x, d: floats(x).detach(),
    "state": lambda x, d: floats(x, *x.shape).detach(),
    "statistic": lambda x, d: floats(x, x.shape[1]).detach().abs(),
    "masked_scores": lambda x, d: _masked_scores(x),
    "row_scale": lambda x, d: floats(x, *x.shape[:-1], 1).detach().abs() + 0.3,
    "whole": lambda x, d: _integers(x, 1, 30, x.shape).float(),
    "row_divisor": lambda x, d: _integers(x, 3, 200, (*x.shape[:-1], 1)).float(),
    "wide": lambda x, d: torch.randn(x.shape, device=x.device),
    "unit": lambda x, d: torch.ones(x.shape[-1], dtype=torch.bfloat16, device=x.device),
    "sure_logits": lambda x, d: _sure_logits(x),
    "dropped": lambda x, d: (torch.rand(x.shape, device=x.device) / 4 + 0.5).to(x.dtype).requires_grad_(),
    "pooled": lambda x, d: floats(x, 8, 16),
}
