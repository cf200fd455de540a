import torch


def my_loss(logits, target):
    logp = (logits.float() / 0.7).log_softmax(-1)
    return -logp.gather(-1, target[:, None]).mean()


compiled = torch.compile(my_loss, backend="redsched")  # needs no import; mode= and options= are Inductor's
