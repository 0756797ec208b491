"""What the cache of continuous batching tells the attention function."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from attnjit._step_plan import StepPlan

NAME = "attnjit"  # of the implementation
STEP = "attnjit_step"  # the keyword that holds a `Step`


@dataclass
class Step:
    """One layer's share of a step. With pages, `appended` is already in the `pools`."""

    options: dict[str, Any]
    appended: tuple[Tensor, Tensor] | None = None
    pools: tuple[Tensor, Tensor] | None = None
    plan: StepPlan | None = None

    def keys_and_values(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """In `attention`'s layout, from what the model passes."""
        if self.appended is None or self.pools is None:
            return key.transpose(1, 2), value.transpose(1, 2)
        if key is not self.appended[0] or value is not self.appended[1]:
            raise NotImplementedError(
                "this model changes its keys or values after caching them, so attnjit cannot read "
                "the cache in place; set max_blocks_per_request=0 in the ContinuousBatchingConfig"
            )
        return self.pools
