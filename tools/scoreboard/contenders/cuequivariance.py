"""NVIDIA's triangle attention, from the package cuequivariance-ops-torch."""

from tools.scoreboard.inputs import Call, Inputs


def attend(x: Inputs) -> Call:
    if x.bias is None or x.workload.mask:
        raise NotImplementedError("is for calls with a shared bias")
    from cuequivariance_ops_torch.triangle_attention import triangle_attention

    # In any other layout, or with another type of bias, it would copy them in every call.
    x.q, x.k, x.v = (y.detach().contiguous().requires_grad_() for y in (x.q, x.k, x.v))
    x.bias = x.bias.detach().float().requires_grad_()
    return x.as_triangle(triangle_attention)
