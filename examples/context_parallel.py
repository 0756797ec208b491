"""Trains one causal attention layer for a step, with its sequence spread over the ranks.

    torchrun --nproc-per-node 8 examples/context_parallel.py --length 1048576

Without a GPU, set ATTNJIT_EMULATE=sm_90a, and add --device cpu --backend gloo --length 256.
"""

import argparse
import os

import torch
import torch.distributed as dist

from attnjit.distributed import ring_attention, shard

HEAD_SIZE = 64
VOCABULARY = 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length", type=int, default=65536, help="a multiple of twice the ranks")
    parser.add_argument("--heads", type=int, default=8)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--backend", choices=["nccl", "gloo"], default="nccl")
    options = parser.parse_args()
    if options.device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group(options.backend)

    torch.manual_seed(0)  # so that all ranks have the same text and weights
    text = torch.randint(VOCABULARY, (1, options.length + 1), device=options.device)
    tokens, targets = shard(text[:, :-1]), shard(text[:, 1:])
    width = options.heads * HEAD_SIZE
    embed = torch.nn.Embedding(VOCABULARY, 3 * width, device=options.device)
    predict = torch.nn.Linear(width, VOCABULARY, device=options.device)

    with torch.autocast(options.device, torch.bfloat16):
        q, k, v = embed(tokens).unflatten(2, (3, options.heads, HEAD_SIZE)).unbind(2)
        logits = predict(ring_attention(q, k, v, causal=True).flatten(2))
        loss = torch.nn.functional.cross_entropy(logits[0], targets[0]) / dist.get_world_size()
    loss.backward()  # type: ignore[no-untyped-call]

    # Each rank holds its own tokens' share of the loss and of the weights' gradients.
    for share in loss.detach(), *(x.grad for x in (*embed.parameters(), *predict.parameters())):
        dist.all_reduce(share)
    if dist.get_rank() == 0:
        print(f"{dist.get_world_size()} ranks, {options.length} tokens: loss {loss.item():.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
