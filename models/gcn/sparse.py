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
    def of(cls, matrix: csr_array) -> Self:
        starts, columns = (
            torch.tensor(part, dtype=torch.int32) for part in (matrix.indptr, matrix.indices)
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
    def of(cls, matrix: csr_array) -> Self:
        numbered = csr_array(
            (np.arange(matrix.nnz, dtype=np.int32), matrix.indices, matrix.indptr), matrix.shape
        )
        flipped = numbered.T.tocsr()
        values = torch.tensor(matrix.data, dtype=torch.float32)
        return cls(
            values, _Pattern.of(numbered), _Pattern.of(flipped), torch.from_numpy(flipped.data)
        )

    def with_values(self, values: Tensor) -> Self:
        return replace(self, values=values)

    def __matmul__(self, dense: Tensor) -> Tensor:
        product: Tensor = _Product.apply(self, dense)  # type: ignore[no-untyped-call]
        return product

    def max_product(self, dense: Tensor) -> Tensor:
        """As `@`, with the maximum in place of the sum. An empty row gives zeros."""
        counts = self.pattern.starts.diff()
        messages = dense.index_select(0, self.pattern.columns) * self.values[:, None]
        rows = torch.arange(len(counts)).repeat_interleave(counts)[:, None].expand_as(messages)
        zeros = dense.new_zeros(len(counts), dense.shape[1])
        return zeros.scatter_reduce(0, rows, messages, "amax", include_self=False)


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
