"""How the columns that are tested relate to the scalars that users know."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy import sparse

from pymc_cvt.report.labels import rows_of
from pymc_cvt.stein.blocks import Array


@dataclass(frozen=True)
class Legend:
    """Rows are the user's scalars. Columns are the coordinates, followed by `combinations`.

    Attributes
    ----------
    layout : Dataset
        The rows of each variable.
    labels, variables : ndarray, shape (row,)
    column : ndarray, shape (row,)
        The column that stands for each row, or -1 for a constant.
    sign : ndarray, shape (row,)
        -1 where the row falls as its column rises.
    row : ndarray, shape (column,)
        The row to name for each column, or -1.
    owners : ndarray, shape (column,)
        The variable to name for each column.
    selected : ndarray of bool, shape (column,)
        The columns that count toward the verdict.
    combinations : sparse array, shape (extra, dim)
    chains : list
        The label of each chain.
    """

    layout: xr.Dataset
    labels: Array
    variables: Array
    column: Array
    sign: Array
    row: Array
    owners: Array
    selected: Array
    combinations: sparse.csr_array
    chains: list

    @classmethod
    def plain(cls, layout: xr.Dataset, chains: int) -> "Legend":
        """Each scalar is a coordinate."""
        labels, variables = rows_of(layout)
        each, ones = np.arange(len(labels)), np.ones(len(labels))
        none = sparse.csr_array((0, len(labels)))
        return cls(
            layout, labels, variables, each, ones, each, variables, ones > 0, none, [*range(chains)]
        )

    def name(self, column: int) -> str:
        """What to call a column."""
        row = self.row[column]
        return (
            self.labels[row] if row >= 0 else f"{self.owners[column]} (on its unconstrained scale)"
        )

    def direction(self, column: int) -> float:
        """-1 if what `name` names falls as the column rises, or else 1."""
        return self.sign[self.row[column]] if self.row[column] >= 0 else 1
