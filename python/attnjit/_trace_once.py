"""Traces callables ahead of the calls that use them."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch

from attnjit._custom import BlockLists, Function, lists_of, trace_and_flatten
from attnjit._options import Options
from attnjit._replay import Recorder

if TYPE_CHECKING:
    from torch.nn.attention.flex_attention import BlockMask


def trace(
    *,
    mask_mod: Function | None = None,
    score_mod: Function | None = None,
    block_mask: "BlockLists | BlockMask | None" = None,
    device: torch.device | str = "cuda",
) -> Options:
    """Traces callables once, into options for `attention` that torch.compile can take whole.

    The options hold the tensors that the callables capture now, and see changes made in place.
    What a callable computes from them without its arguments, such as `table.exp()`, is computed
    again in each call.
    """
    arguments: dict[str, Any] = {"mask_mod": mask_mod, "score_mod": score_mod}
    arguments["block_mask"] = lists = None if block_mask is None else lists_of(block_mask)
    device, recorder = torch.empty(0, device=device).device, Recorder()
    # With gradients, so that a slice of a learned tensor keeps its own.
    with torch.inference_mode(False), torch.enable_grad(), recorder:
        trace_and_flatten(arguments, device, copies=False)

    def named(prefix: str) -> dict[str, Any]:
        return {k.removeprefix(prefix): x for k, x in arguments.items() if k.startswith(prefix)}

    return {
        "mask_mod": arguments["mask_mod"],
        "score_mod": arguments["score_mod"],
        "tensors": {name: recorder.current(x) for name, x in named("tensors.").items()},
        "scalars": named("scalars."),
        "block_mask": lists and replace(lists, mask_mod=None, tensors={}, scalars={}),
    }
