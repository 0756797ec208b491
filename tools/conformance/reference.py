"""Attention and its gradients in float64, written for plainness."""

import itertools
import math
from collections.abc import Sequence
from operator import mul

from tools.conformance.case import Case, Span, spans
from tools.conformance.tensors import Index, Tensor, Tensors, rounded

Matrix = Sequence[Sequence[float]]


def _transposed(matrix: Matrix) -> Matrix:
    return list(zip(*matrix, strict=True))


def _product(rows: Matrix, columns: Matrix) -> Matrix:
    return [[sum(map(mul, row, column)) for column in columns] for row in rows]


def _is_visible(case: Case, span: Span, head: int, i: int, j: int) -> bool:
    left, right = case.window or (-1, -1)
    own = i + (0 if case.causal == "top-left" else len(span.keys) - len(span.rows))
    reach = j - own - (case.diagonal or 0)
    if (case.causal and reach > 0) or 0 <= right < reach or 0 <= left < -reach:
        return False
    if case.key_mask and case.masked_score is None and not case.key_mask(span.batch, j):
        return False
    return not case.mask or case.mask[1](span.batch, head, i, j)


def _score(case: Case, inputs: Tensors, scaled: float, at: Index) -> tuple[float, float]:
    """The score, in float32 as kernels hold it, and its derivative in the scaled product."""
    batch, head, i, j = at
    score, slope = scaled, 1.0
    if case.softcap:
        capped = math.tanh(scaled / case.softcap)
        score, slope = case.softcap * capped, 1 - capped**2
    if case.score:
        below, score, above = (
            case.score[1](score + x, batch, head, i, j) for x in (-1e-5, 0, 1e-5)
        )
        slope *= (above - below) / 2e-5
    if bias := inputs.get("bias"):
        score += bias.values[bias.row_start(at[:3]) + j]
    if case.key_mask and case.masked_score and not case.key_mask(batch, j):
        score += case.masked_score
    return rounded("F32", [score])[0], slope


def _softmax(scores: Sequence[float], sink: float) -> tuple[list[float], float]:
    top = max([*scores, sink])
    *weights, sunk = (math.exp(x - top) if x > -math.inf else 0.0 for x in (*scores, sink))
    total = sum(weights) + sunk or 1.0
    return [weight / total for weight in weights], top + math.log(total)


def _attend(case: Case, inputs: Tensors, outputs: Tensors, span: Span, head: int) -> None:
    def add(name: str, places: Sequence[Index], rows: Matrix) -> None:
        for place, row in zip(places, rows, strict=True):
            outputs[name].add(place, row)

    heads, head_size = case.shape[3:]
    scale = head_size**-0.5 if case.scale is None else case.scale
    query_places = [(span.batch, i, head) for i in span.rows]
    key_places = [(*key, head * inputs["k"].shape[2] // heads) for key in span.keys]
    q = [inputs["q"][place] for place in query_places]
    k, v = ([inputs[name][place] for place in key_places] for name in ("k", "v"))

    weights, slopes = [], []
    for i, products in enumerate(_product(q, k)):
        scored = [
            _score(case, inputs, scale * product, (span.batch, head, i, j))
            if _is_visible(case, span, head, i, j)
            else (-math.inf, 0.0)
            for j, product in enumerate(products)
        ]
        row, lse = _softmax([x for x, _ in scored], case.sinks[head] if case.sinks else -math.inf)
        weights.append(row)
        slopes.append([scale * slope for _, slope in scored])
        outputs["lse"].values[outputs["lse"].row_start((span.batch, head)) + span.rows[i]] = lse
    if not (span.rows and span.keys):
        return
    add("out", query_places, _product(weights, _transposed(v)))
    if not case.backward:
        return

    grad_out = [inputs["grad_out"][place] for place in query_places]
    grad_scores = []
    for row, grad_row in zip(weights, _product(grad_out, v), strict=True):
        mean = sum(map(mul, row, grad_row))
        grad_scores.append([w * (g - mean) for w, g in zip(row, grad_row, strict=True)])
    grad_products = [list(map(mul, *rows)) for rows in zip(grad_scores, slopes, strict=True)]
    add("grad_q", query_places, _product(grad_products, _transposed(k)))
    add("grad_k", key_places, _product(_transposed(grad_products), _transposed(q)))
    add("grad_v", key_places, _product(_transposed(weights), _transposed(grad_out)))
    if case.bias:
        add("grad_bias", [(span.batch, head, i) for i in span.rows], grad_scores)


def expected_outputs(case: Case, inputs: Tensors) -> Tensors:
    batch, queries, heads, _ = inputs["q"].shape
    outputs = {
        "out": Tensor("F32", (batch, queries, heads, inputs["v"].shape[3])),
        "lse": Tensor("F32", (batch, heads, queries), [-math.inf] * (batch * heads * queries)),
    }
    for name in "q", "k", "v", "bias":
        if case.backward and name in inputs:
            outputs[f"grad_{name}"] = Tensor("F32", inputs[name].shape)
    for span, head in itertools.product(spans(case, inputs), range(heads)):
        _attend(case, inputs, outputs, span, head)
    return outputs
