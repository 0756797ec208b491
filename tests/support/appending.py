"""What append_kv writes, a token at a time, with PyTorch's own conversions."""

import torch

LARGEST = {torch.float8_e4m3fn: 448, torch.float8_e5m2: 57344, torch.int8: 127}


def quantised(x, dtype):
    if dtype == torch.int8:
        return x.nan_to_num(0).round().clamp(-128, 127).to(dtype)
    return x.clamp(-LARGEST[dtype], LARGEST[dtype]).to(dtype)


def rotated(row, position, call):
    """In float64, and then rounded to float32 and to the row's type."""
    if call.get("rotary_cos") is None:
        return row
    cos, sin = (
        table[position].double() if 0 <= position < len(table) else torch.nan
        for table in (call["rotary_cos"], call["rotary_sin"])
    )
    pairs = torch.arange(call["rotary_cos"].shape[1])
    interleaved = call.get("rotary_interleaved")
    first, second = (2 * pairs, 2 * pairs + 1) if interleaved else (pairs, pairs + len(pairs))
    result = row.to(torch.float64, copy=True)
    x, y = result[..., first], result[..., second]
    result[..., first], result[..., second] = x * cos - y * sin, y * cos + x * sin
    return result.float().to(row.dtype)


def place_of(batch, token, call):
    """A token's sequence, and its place among that one's keys or else -1."""
    if "slots" in call:
        return batch, -1
    sequence, begin, end = batch, 0, call["k"].shape[1]
    if "q_starts" in call:
        starts = call["q_starts"].tolist()
        owners = [i for i in range(len(starts) - 1) if starts[i] <= token < starts[i + 1]]
        if not owners:
            return 0, -1
        (sequence,) = owners
        begin, end = starts[sequence : sequence + 2]
    pages = call["page_table"].shape[1] if "page_table" in call else 1
    length = int(call["kv_lengths"][sequence])
    fits = end - begin <= length <= pages * call["k_cache"].shape[1]
    return sequence, length - end + token if fits else -1


def position_of(batch, token, call):
    if "positions" in call:
        return int(call["positions"].view(call["k"].shape[:2])[batch, token])
    return place_of(batch, token, call)[1]


def slot_of(batch, token, call):
    """Its page and row, or None."""
    pages, size = call["k_cache"].shape[:2]
    sequence, place = place_of(batch, token, call)
    if "slots" in call:
        page, row = divmod(int(call["slots"].view(call["k"].shape[:2])[batch, token]), size)
    elif place < 0:
        return None
    else:
        page = (
            int(call["page_table"][sequence, place // size]) if "page_table" in call else sequence
        )
        row = place % size
    return (page, row) if 0 <= page < pages else None


def store(name, row, slot, sequence, call):
    cache, scales = call[f"{name}_cache"], call.get(f"{name}_scale")
    if cache.dtype == row.dtype:
        cache[slot] = row
        return
    scale = torch.tensor(1.0)
    if scales is not None and scales.shape == cache.shape[:-1]:
        largest = torch.full(row.shape[:-1], LARGEST[cache.dtype])
        scale = scales[slot] = (row.float().abs().amax(-1) / largest).clamp(min=2**-126)
    elif scales is not None:
        count = len(call["kv_lengths"] if "kv_lengths" in call else call["k"])
        scale = scales.expand(count, *(row.shape[:-1] or (1,)))[sequence].view(row.shape[:-1])
    cache.view(torch.int8)[slot] = quantised(row.float() / scale[..., None], cache.dtype).view(
        torch.int8
    )


def append_slowly(call):
    """The call holds append_kv's arguments by name, on the host."""
    for batch, tokens in enumerate(call["k"]):
        for token, key in enumerate(tokens):
            if (slot := slot_of(batch, token, call)) is None:
                continue
            sequence, position = place_of(batch, token, call)[0], position_of(batch, token, call)
            store("k", rotated(key, position, call), slot, sequence, call)
            if call.get("v") is not None:
                store("v", call["v"][batch, token], slot, sequence, call)
    for batch, tokens in enumerate(call.get("q", ())):
        for token, query in enumerate(tokens):
            call["q_out"][batch, token] = rotated(query, position_of(batch, token, call), call)


def assert_same(found, expected, name=""):
    """Every number, and NaN just where the other has it."""
    found, expected = found.cpu().double(), expected.cpu().double()
    torch.testing.assert_close(
        found, expected, rtol=0, atol=0, equal_nan=True, msg=lambda text: f"{name}: {text}"
    )
