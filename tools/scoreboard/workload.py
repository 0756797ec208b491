"""A row of the scoreboard: one call's sizes, data and form, and its targets."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Workload:
    name: str
    group: str
    batch: int
    heads: int
    kv_heads: int
    q_len: int
    kv_len: int
    head_dim: int
    v_dim: int
    dtype: str

    target: Mapping[str, float]  # speed over the best peer's, for "fwd" and "step"
    against_pytorch: bool = False  # the target is for its peers, and a tie will do with the rest
    within: "tuple[Workload, float] | None" = None  # at most so many times attnjit's time on that

    mask: str | None = None
    window: int = 0
    prefix: int = 0
    block: int = 0
    density: float = 0
    lengths: Sequence[int] = ()  # of packed sequences
    kv_lengths: Sequence[int] = ()  # of their keys, where these are in pages
    attn_mask: str | None = None  # the mask and padding come as a "boolean" or "additive" tensor
    attn_mask_of_keys: bool = False  # that tensor has one row for all queries
    shortest: float = 1  # the share of kept keys, which rises evenly to 1 through the batch
    key_mask: bool = False
    residues: int = 0  # the key mask pads a crop after so many, and is not random
    bias: str | None = None
    bias_dtype: str | None = None
    softcap: float = 0
    alibi: bool = False
    dropout: float = 0
    scale: float | None = None

    layout: str = "bshd"  # or "bhsd", or "fused" for views of one projection
    page_size: int = 0
    latent: bool = False  # the values are the keys' first columns
    listed_from: int = 0  # attnjit gets each query's keys as slots, of a context this long
    eight_bits: bool = False  # all values are e4m3's
    wide_queries: bool = False  # attnjit gets only the keys and values so
    quantised: bool = False  # attnjit gets 16 bits, and the option eight_bit
    tf32: bool = False
    spread: float = 1  # multiplies the queries, and the keys
    common_part: float = 0  # of a head's keys, as a multiple of their own parts

    stand_in: str | None = None  # attnjit is called as "sdpa" or as "triangle" attention
    batch_invariant: bool = False  # for attnjit alone
    lse: bool = True  # otherwise, whether it is asked for the LSE

    @property
    def trains(self) -> bool:
        return "step" in self.target

    @property
    def is_causal(self) -> bool:
        """Whether the call says so. Only "bottom-right" may have more keys than queries."""
        return self.mask in ("causal", "bottom-right", "window", "documents") and not self.attn_mask

    @property
    def needs_functions(self) -> bool:
        return self.mask in ("prefix", "global", "blocks")

    @property
    def score_count(self) -> int:
        return self.batch * self.heads * self.q_len * self.kv_len


def load_workloads(file: str = "workloads.json") -> list[Workload]:
    rows = json.loads(Path(__file__).with_name(file).read_text())
    return [Workload(**row) for row in rows]
