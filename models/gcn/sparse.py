"""A constant sparse matrix in PyTorch."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor


@dataclass(frozen=True)
class _Pattern:
    starts: Tensor
    columns: Tensor
    shape: tuple[int, int]

    @classmethod
    def of(cls, matrix: csr_array, device: str) -> Self:
        starts, columns = (
            torch.tensor(part, dtype=torch.int32, device=device)
            for part in (matrix.indptr, matrix.indices)
        )
        return cls(starts, columns, matrix.shape)

    def filled(self, values: Tensor) -> Tensor:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # "In beta".
            return torch.sparse_csr_tensor(
                self.starts, self.columns, values, self.shape, check_invariants=False
            )


@dataclass(frozen=True)
class SparseMatrix:
    """A CSR matrix that caches its transpose, which PyTorch would rebuild in each backward pass."""

    values: Tensor
    pattern: _Pattern
    transposed: _Pattern
    transposed_order: Tensor

    @classmethod
    def of(cls, matrix: csr_array, device: str = "cpu") -> Self:
        numbered = csr_array(
            (np.arange(matrix.nnz, dtype=np.int32), matrix.indices, matrix.indptr), matrix.shape
        )
        flipped = numbered.T.tocsr()
        values = torch.tensor(matrix.data, dtype=torch.float32, device=device)
        order = torch.from_numpy(flipped.data).to(device)
        return cls(values, _Pattern.of(numbered, device), _Pattern.of(flipped, device), order)

    def with_values(self, values: Tensor) -> Self:
        return replace(self, values=values)

    def __matmul__(self, dense: Tensor) -> Tensor:
        product: Tensor = _Product.apply(self, dense)  # type: ignore[no-untyped-call]
        return product

    def max_product(self, dense: Tensor) -> Tensor:
        """As `@`, with the maximum in place of the sum. An empty row gives zeros."""
        return self._row_maxima(dense.index_select(0, self.pattern.columns) * self.values[:, None])

    def entries(self) -> tuple[Tensor, Tensor]:
        """Return the row and the column of each entry."""
        return torch.repeat_interleave(self.pattern.starts.diff().long()), self.pattern.columns

    def softmax(self, scores: Tensor) -> Tensor:
        """Normalise scores [entries, heads] within each row. An entry counts by its value."""
        rows, _ = self.entries()
        highest = self._row_maxima(scores.detach())
        shares = (scores - highest[rows]).exp() * self.values[:, None]
        return shares / torch.zeros_like(highest).index_add(0, rows, shares).index_select(0, rows)

    def _row_maxima(self, values: Tensor) -> Tensor:
        zeros, rows = values.new_zeros(self.pattern.shape[0], values.shape[1]), self.entries()[0]
        return zeros.scatter_reduce(
            0, rows[:, None].expand_as(values), values, "amax", include_self=False
        )


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, matrix: SparseMatrix, dense: Tensor) -> Tensor:
        context.matrix = matrix
        return matrix.pattern.filled(matrix.values) @ dense.contiguous()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        matrix = context.matrix
        values = matrix.values.index_select(0, matrix.transposed_order)
        return None, matrix.transposed.filled(values) @ gradients[0].contiguous()
