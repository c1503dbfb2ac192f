"""The transforms of Winograd's F(m, 3), which convolves down the columns in under half the multiplications.

A tile of m rows of the output is A' [(G kernel) * (B x)], from m + 2 rows of the input. A, G and B evaluate
and interpolate polynomials at m + 2 points, and each point has a 1x3 convolution. So a column of a tile takes
3 (m + 2) products for each pair of channels, and not 9 m. The points lie side by side as groups of channels,
and A and B are sparse products, so that each stage is one call of torch.
"""

from math import ceil

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

POINTS = (0, 1, -1, 1 / 2, -1 / 2, 2, -2, -1 / 4, 4)
"""With infinity, they serve a tile of eight rows. More would round badly in single precision."""


class Tiling:
    """The transforms for up to so many images of one size. Their results have the channels last in memory."""

    @torch.inference_mode(False)  # It is kept for later passes, which may train.
    def __init__(self, images: int, height: int, width: int, dtype: torch.dtype) -> None:
        tiles = ceil(height / (len(POINTS) - 1))
        m = ceil(height / tiles)
        self.points = m + 2

        def evaluation(size: int) -> np.ndarray:
            return np.vstack([np.vander(POINTS[: m + 1], size, increasing=True), np.eye(size)[-1]])

        def on_tiles(matrix: np.ndarray, padding: int) -> Transform:
            whole = np.zeros((tiles, self.points, tiles * m + 2 * padding))
            for tile in range(tiles):
                whole[tile, :, tile * m : tile * m + matrix.shape[1]] = matrix
            return Transform(whole[..., padding : padding + height], images, width, dtype)

        self.a = on_tiles(evaluation(m), padding=0)
        self.b = on_tiles(np.linalg.inv(evaluation(m + 2)).T, padding=1)
        self._g = torch.from_numpy(evaluation(3)).to(dtype)

    def g(self, kernel: Tensor) -> Tensor:
        """Take a kernel (filters, channels, 3, 3) to (points * filters, channels, 1, 3)."""
        rows = self._g @ kernel.permute(2, 0, 3, 1).reshape(3, -1)
        return rows.view(-1, 1, 3, kernel.shape[1]).movedim(-1, 1)

    def g_transposed(self, kernel: Tensor) -> Tensor:
        rows = self._g.T @ kernel.movedim(1, -1).reshape(self.points, -1)
        return rows.view(3, -1, 3, kernel.shape[1]).permute(1, 3, 0, 2)


class Transform:
    """A matrix (tiles, points, height), applied to each column of each channel."""

    def __init__(self, matrix: np.ndarray, images: int, width: int, dtype: torch.dtype) -> None:
        tiles, self._points, self._height = matrix.shape
        tile, point, row = np.nonzero(abs(matrix) > 1e-9)
        image, column = np.arange(images)[:, None, None], np.arange(width)[:, None]
        places = ((image * tiles + tile) * width + column) * self._points + point
        pixels = (image * self._height + row) * width + column
        values = np.broadcast_to(matrix[tile, point, row], places.shape)
        self._forth = _SparseMatrix(places, pixels, values, tiles * width * self._points, dtype)
        self._back = _SparseMatrix(pixels, places, values, self._height * width, dtype)
        self._tiles = tiles

    def __call__(self, x: Tensor) -> Tensor:
        """Take images (n, channels, height, width) to (1, points * channels, n * tiles, width)."""
        n, channels, _, width = x.shape
        return self._forth.times(x, n, channels).view(1, n * self._tiles, width, -1).movedim(-1, 1)

    def transposed(self, x: Tensor) -> Tensor:
        n, channels = x.shape[2] // self._tiles, x.shape[1] // self._points
        return self._back.times(x, n, channels).view(n, self._height, -1, channels).movedim(-1, 1)


class _SparseMatrix:
    """A matrix with `values` at `rows` and `columns`, each (images, ...). An image has `size` rows."""

    def __init__(
        self, rows: np.ndarray, columns: np.ndarray, values: np.ndarray, size: int, dtype: torch.dtype
    ) -> None:
        order = rows.argsort(axis=None, kind="stable")
        starts = np.searchsorted(rows.flat[order], np.arange(len(rows) * size))
        self._starts = torch.from_numpy(starts).int().view(len(rows), -1)
        self._columns = torch.from_numpy(columns.flat[order]).int().view(len(rows), -1)
        self._values = torch.from_numpy(values.flat[order]).to(dtype).view(len(rows), -1)

    def times(self, x: Tensor, images: int, channels: int) -> Tensor:
        starts, columns, values = (
            part[:images].flatten() for part in (self._starts, self._columns, self._values)
        )
        x = x.detach() if x.requires_grad else x  # or torch would prepare a backward pass
        table = x.movedim(1, -1).reshape(-1, channels)
        return F.embedding_bag(columns, table, starts, mode="sum", per_sample_weights=values)
