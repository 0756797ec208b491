"""The forward and the backward, with their rules for grad, vmap and shard_map.

Arrays come in dicts. Each has the batch as its first axis, which masks and biases may broadcast.
"""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero

from attnjit.jax._ffi import Call, custom_call

Arrays = dict[str, Array]

_BROADCASTS = ("bias", "mask", "key_mask")


def _varying_as(arrays: Arrays, inputs: Arrays) -> Arrays:
    """Under shard_map, marks the arrays as differing between devices wherever any input does."""

    def axes(x: Array) -> frozenset[Any]:
        return frozenset(jax.typeof(x).manual_axis_type.varying)

    every = frozenset().union(*map(axes, inputs.values()))
    return {
        name: jax.lax.pcast(x, tuple(sorted(every - axes(x))), to="varying")
        for name, x in arrays.items()
    }


def _with_vmap_rule(
    run: Callable[[Arrays], Arrays], wanted: Collection[str] = ()
) -> Callable[[Arrays], Arrays]:
    """vmap folds its axis into the batch. `wanted` names the inputs that get a gradient."""
    mappable: Any = custom_vmap(run)

    def rule(count: int, mapped: list[dict[str, bool]], inputs: Arrays) -> tuple[Arrays, Any]:
        (is_mapped,) = mapped
        batch = inputs["q"].shape[is_mapped["q"]]
        shared = {
            name: x
            for name, x in inputs.items()
            if name in _BROADCASTS and not (is_mapped[name] or name in wanted) and len(x) == 1
        }
        stacks = {
            name: x if is_mapped[name] else jnp.broadcast_to(x, (count, *x.shape))
            for name, x in inputs.items()
            if name not in shared
        }
        if all(x.shape[1] == batch for x in stacks.values()):
            folded = mappable(
                shared | {name: jax.lax.collapse(x, 0, 2) for name, x in stacks.items()}
            )
            results = {name: x.reshape(count, batch, *x.shape[1:]) for name, x in folded.items()}
        else:  # Folding would copy a bias or a mask for each sequence that shares it.
            results = jax.lax.map(lambda entry: mappable(shared | entry), stacks)
        return results, dict.fromkeys(results, True)

    mappable.def_vmap(rule)
    return mappable  # type: ignore[no-any-return]


def _forward(call: Call, extras: Collection[str], inputs: Arrays) -> Arrays:
    """The output, and the LSE or the statistics if they are among the extras."""
    q = inputs["q"]
    rows = list(q.shape[:-1])
    rows.append(rows.pop(call.length_axis))
    shapes = {"lse": rows, "statistics": [*rows, 2]}
    outputs = {"out": ShapeDtypeStruct((*q.shape[:-1], inputs["v"].shape[-1]), q.dtype)}
    outputs |= {name: ShapeDtypeStruct(shapes[name], jnp.float32) for name in extras}
    return _varying_as(custom_call(call, inputs, outputs), inputs)


def _backward(call: Call, wanted: Collection[str], inputs: Arrays) -> Arrays:
    outputs = {f"grad_{x}": ShapeDtypeStruct(inputs[x].shape, inputs[x].dtype) for x in wanted}
    return _varying_as(custom_call(call, inputs, outputs), inputs)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _differentiable(call: Call, extras: tuple[str, ...], inputs: Arrays) -> Arrays:
    return _with_vmap_rule(partial(_forward, call, extras))(inputs)


def _forward_rule(call: Call, extras: tuple[str, ...], primals: Any) -> tuple[Arrays, Any]:
    inputs = {name: x.value for name, x in primals.items()}
    results = _with_vmap_rule(partial(_forward, call, (*extras, "statistics")))(inputs)
    saved = inputs | {"out": results["out"], "statistics": results.pop("statistics")}
    # Lengths carry the flags. JAX keeps one tree of residuals for all the gradients of a traced
    # function, so flags in the tree itself would be those of whichever it traced last.
    perturbed = {name: jnp.zeros(int(x.perturbed), bool) for name, x in primals.items()}
    return results, (saved, perturbed)


def _backward_rule(call: Call, _: object, residuals: Any, cotangents: Any) -> tuple[Any]:
    saved, perturbed = residuals
    wanted = [name for name in ("q", "k", "v", "bias") if len(perturbed.get(name, ()))]
    found: Arrays = {}
    if wanted and not isinstance(cotangents["out"], SymbolicZero):
        run = _with_vmap_rule(partial(_backward, call, wanted), wanted)
        found = run(saved | {"grad_out": cotangents["out"]})
    return ({name: found.get(f"grad_{name}") for name in perturbed},)


# Symbolic zeros tell which gradients are wanted. That of a bias can cost as much as the others.
_differentiable.defvjp(_forward_rule, _backward_rule, symbolic_zeros=True)


@partial(jax.jit, static_argnums=(0, 1))
def attend(call: Call, wants_lse: bool, inputs: Arrays) -> Arrays:
    """Gives "out", and if it is wanted "lse", which has no gradient."""
    inputs = _varying_as(inputs, inputs)  # JAX then sums the gradient of one that devices share.
    return _differentiable(call, ("lse",) if wants_lse else (), inputs)
