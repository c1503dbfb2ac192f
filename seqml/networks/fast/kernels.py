"""The Triton kernels behind `fused`. Activations are (images, H, W, channels), and a "place" is a window."""

import triton
import triton.language as tl

OFF = tl.constexpr(4)
BLOCK = tl.constexpr(64)
"""Filters in a block."""


@triton.jit
def _keep_larger(best: tl.tensor, which: tl.tensor, value: tl.tensor, corner: tl.tensor) -> tuple:
    """As in torch, the first of equal values wins, and so does NaN."""
    larger = (value > best) | (value != value)
    return tl.where(larger, value, best), tl.where(larger, corner, which)


@triton.jit
def _store_relu(
    out: tl.tensor, which_out: tl.tensor, at: tl.tensor, mask: tl.tensor, best: tl.tensor, which: tl.tensor
) -> None:
    tl.store(out + at, tl.where(best <= 0, 0.0, best), mask)
    tl.store(which_out + at, tl.where(best <= 0, OFF, which).to(tl.uint8), mask)


@triton.jit
def pool(
    x: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    which_out: tl.tensor,
    count: tl.tensor,
    CHANNELS: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    SIZE: tl.constexpr,
) -> None:
    at = tl.program_id(0).to(tl.int64) * SIZE + tl.arange(0, SIZE)
    mask, channel, place = at < count, at % CHANNELS, (at // CHANNELS).to(tl.int32)
    image, row, column = _window(place, HEIGHT, WIDTH)
    first = ((image.to(tl.int64) * HEIGHT + row) * WIDTH + column) * CHANNELS + channel
    best, which = tl.load(x + first, mask).to(tl.float32), tl.zeros([SIZE], tl.int32)
    for corner in tl.static_range(1, 4):
        value = tl.load(x + first + (corner // 2 * WIDTH + corner % 2) * CHANNELS, mask).to(tl.float32)
        best, which = _keep_larger(best, which, value, corner)
    if bias is not None:
        best += tl.load(bias + channel)
    _store_relu(out, which_out, at, mask, best, which)


@triton.jit
def spread(
    gradient: tl.tensor,
    which: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    CHANNELS: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    SIZE: tl.constexpr,
) -> None:
    at = tl.program_id(0).to(tl.int64) * SIZE + tl.arange(0, SIZE)
    channel, pixel = at % CHANNELS, (at // CHANNELS).to(tl.int32)
    image, row, column = pixel // (HEIGHT * WIDTH), pixel // WIDTH % HEIGHT, pixel % WIDTH
    pooled = (at < count) & (row < HEIGHT // 2 * 2) & (column < WIDTH // 2 * 2)
    source = (
        (image.to(tl.int64) * (HEIGHT // 2) + row // 2) * (WIDTH // 2) + column // 2
    ) * CHANNELS + channel
    chosen = tl.load(which + source, pooled, OFF) == row % 2 * 2 + column % 2
    tl.store(out + at, tl.where(chosen, tl.load(gradient + source, pooled, 0.0), 0.0), at < count)


@triton.jit
def _window(place: tl.tensor, HEIGHT: tl.constexpr, WIDTH: tl.constexpr) -> tuple:
    """The image, first row and first column of each pooling window."""
    line = place // (WIDTH // 2)
    return line // (HEIGHT // 2), line % (HEIGHT // 2) * 2, place % (WIDTH // 2) * 2


@triton.jit
def _patches(
    images: tl.tensor,
    place: tl.tensor,
    inside: tl.tensor,
    corner: tl.tensor,
    CHANNELS: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    TAPS: tl.constexpr,
) -> tl.tensor:
    """(places, TAPS): the patch round that corner of each window, then a 1 for the bias, then zeros."""
    tap = tl.arange(0, TAPS)[None, :]
    image, row, column = _window(place[:, None], HEIGHT, WIDTH)
    row += corner // 2 - 1 + tap // (3 * CHANNELS)
    column += corner % 2 - 1 + tap // CHANNELS % 3
    mask = (
        inside[:, None]
        & (tap < 9 * CHANNELS)
        & (row >= 0)
        & (row < HEIGHT)
        & (column >= 0)
        & (column < WIDTH)
    )
    at = (row * WIDTH + column) * CHANNELS + tap % CHANNELS
    values = tl.load(images + image.to(tl.int64) * (HEIGHT * WIDTH * CHANNELS) + at, mask, 0.0)
    return tl.where(tap == 9 * CHANNELS, 1.0, values.to(tl.float32))


@triton.jit
def stem(
    images: tl.tensor,
    kernel: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    which_out: tl.tensor,
    places: tl.tensor,
    group_stride: tl.tensor,
    GROUPS: tl.constexpr,
    FILTERS: tl.constexpr,
    CHANNELS: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    TAPS: tl.constexpr,
    PRECISION: tl.constexpr,
    PLACES: tl.constexpr,
) -> None:
    place, group = tl.program_id(0) * PLACES + tl.arange(0, PLACES), tl.program_id(1)
    own, tap = (tl.program_id(2) * BLOCK + tl.arange(0, BLOCK))[None, :], tl.arange(0, TAPS)[:, None]
    channel = group * FILTERS + own
    w = tl.load(kernel + channel * (9 * CHANNELS) + tap, (own < FILTERS) & (tap < 9 * CHANNELS), 0.0).to(
        tl.float32
    )
    images += group.to(tl.int64) * group_stride
    best, which = tl.full([PLACES, BLOCK], float("-inf"), tl.float32), tl.zeros([PLACES, BLOCK], tl.int32)
    for corner in range(4):
        patches = _patches(images, place, place < places, corner, CHANNELS, HEIGHT, WIDTH, TAPS)
        best, which = _keep_larger(best, which, tl.dot(patches, w, input_precision=PRECISION), corner)
    best += tl.load(bias + channel, own < FILTERS, 0.0)
    at = place[:, None].to(tl.int64) * (GROUPS * FILTERS) + channel
    _store_relu(out, which_out, at, (place[:, None] < places) & (own < FILTERS), best, which)


@triton.jit
def stem_gradient(
    images: tl.tensor,
    gradient: tl.tensor,
    which: tl.tensor,
    shares: tl.tensor,
    places: tl.tensor,
    group_stride: tl.tensor,
    GROUPS: tl.constexpr,
    FILTERS: tl.constexpr,
    CHANNELS: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    TAPS: tl.constexpr,
    PRECISION: tl.constexpr,
    PLACES: tl.constexpr,
) -> None:
    group, own = tl.program_id(1), (tl.program_id(2) * BLOCK + tl.arange(0, BLOCK))[:, None]
    channel = group * FILTERS + own
    images += group.to(tl.int64) * group_stride
    total = tl.zeros([BLOCK, TAPS], tl.float32)
    for first in range(tl.program_id(0) * PLACES, places, tl.num_programs(0) * PLACES):
        place = first + tl.arange(0, PLACES)
        at = place[None, :].to(tl.int64) * (GROUPS * FILTERS) + channel
        mask = (place[None, :] < places) & (own < FILTERS)
        g, chosen = tl.load(gradient + at, mask, 0.0).to(tl.float32), tl.load(which + at, mask, OFF)
        for corner in range(4):
            patches = _patches(images, place, place < places, corner, CHANNELS, HEIGHT, WIDTH, TAPS)
            total = tl.dot(tl.where(chosen == corner, g, 0.0), patches, total, input_precision=PRECISION)
    at = (tl.program_id(0) * GROUPS * FILTERS + channel) * TAPS + tl.arange(0, TAPS)[None, :]
    tl.store(shares + at, total, own < FILTERS)
