"""ArviZ's labels for the scalars of a set of variables."""

from collections.abc import Mapping
from itertools import product

import numpy as np
import xarray as xr

from pymc_cvt.stein.blocks import Array


def layout_of(variables: Mapping[str, xr.DataArray]) -> xr.Dataset:
    """Number the scalars of the variables in order, keeping their dims and coords."""
    numbered, start = {}, 0
    for name, variable in variables.items():
        numbers = np.arange(start, start + variable.size).reshape(variable.shape)
        numbered[name] = variable.copy(data=numbers).drop_attrs().drop_encoding()
        start += variable.size
    return xr.Dataset(numbered)


def labels_of(name: str, variable: xr.DataArray) -> list[str]:
    """A label like ``theta[Choate]`` for each scalar, in C order."""
    levels = [[f"{level}" for level in variable[dim].values] for dim in variable.dims]
    return [f"{name}[{', '.join(cell)}]" for cell in product(*levels)] if levels else [name]


def rows_of(layout: xr.Dataset) -> tuple[Array, Array]:
    """The label and the variable of each scalar of a layout, in order."""
    labels = [
        label for name, variable in layout.items() for label in labels_of(str(name), variable)
    ]
    names = np.repeat(np.array(list(layout), object), [v.size for v in layout.values()])
    return np.array(labels, object), names
