"""Writes the values of NumPy, pandas and polars by their public constructors."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import Any, Protocol

from agent_repl.kernel.skills import kinds


class Values(Protocol):
    """What writes the values inside a table."""

    def spend(self, items: int, /) -> None: ...

    def expression(self, value: Any, /) -> str: ...

    def call(self, function: Any, /, *arguments: Any, **keywords: Any) -> str: ...


def expression(value: Any, values: Values) -> str | None:
    package = kinds.package_of(value)
    if writer := {"numpy": _numpy, "pandas": _pandas, "polars": _polars}.get(package):
        if type(shape := getattr(value, "shape", None)) is tuple and shape:
            values.spend(shape[0])  # so that a huge one is refused before it is taken apart
        return writer(value, sys.modules[package], values)
    return None


def _numpy(value: Any, numpy: Any, values: Values) -> str | None:
    if isinstance(value, numpy.dtype):
        return values.call(numpy.dtype, _dtype(value))
    if not (type(value) is numpy.ndarray or isinstance(value, numpy.generic)):
        return None
    values.spend(value.size)
    if value.dtype == object:  # an item that is a list must not become a row
        text = values.call(numpy.fromiter, list(value.flat), "object")
    else:
        items = value.astype("int64") if value.dtype.kind in "mM" else value
        text = values.call(numpy.array, items.tolist(), _dtype(value.dtype))
    if value.ndim != 1 and (value.dtype == object or not value.size):
        text += f".reshape({value.shape})"
    return text + "[()]" * isinstance(value, numpy.generic)


def _dtype(dtype: Any) -> Any:
    if not dtype.names:
        return str(dtype)
    formats, offsets = ([dtype.fields[it][n] for it in dtype.names] for n in (0, 1))
    return {
        "names": dtype.names,
        "formats": formats,
        "offsets": offsets,
        "itemsize": dtype.itemsize,
    }


def _pandas(value: Any, pandas: Any, values: Values) -> str | None:
    kind = type(value)

    def dtype(column: Any) -> Any:
        with suppress(TypeError):
            name = str(column.dtype)
            if name != "category" and pandas.api.types.pandas_dtype(name) == column.dtype:
                return name
        return column.dtype

    def column(it: Any) -> str:
        return values.call(pandas.Series, it.tolist(), dtype=dtype(it))

    if kind is pandas.DataFrame:
        frame = values.expression(kind)
        columns = ", ".join(f"{n}: {column(it)}" for n, (_name, it) in enumerate(value.items()))
        index, names = values.expression(value.index), values.expression(value.columns)
        rows = f"index=range({len(value)})"
        return f"{frame}({{{columns}}}, {rows}).set_axis({index}).set_axis({names}, axis=1)"
    if kind is pandas.Series:
        return values.call(kind, value.tolist(), value.index, dtype(value), value.name)
    if kind is pandas.RangeIndex:
        return values.call(kind, value.start, value.stop, value.step, name=value.name)
    if kind is pandas.MultiIndex:
        codes = [it.tolist() for it in value.codes]
        return values.call(kind, list(value.levels), codes, names=list(value.names))
    if isinstance(value, pandas.Index):
        if kind is pandas.DatetimeIndex and value.freq:
            return values.call(
                kind, list(value), value.freqstr, dtype=dtype(value), name=value.name
            )
        return values.call(pandas.Index, value.tolist(), dtype=dtype(value), name=value.name)
    if kind is pandas.CategoricalDtype:
        return values.call(kind, value.categories, value.ordered)
    if value is pandas.NaT:
        return values.call(pandas.Timestamp, "NaT")
    if kind is pandas.Timestamp:
        return values.call(kind, value.isoformat(), **{"tz": value.tz} if value.tz else {})
    return values.call(kind, str(value)) if kind is pandas.Timedelta else None


def _polars(value: Any, polars: Any, values: Values) -> str | None:
    if type(value) is polars.DataFrame:
        return values.call(polars.DataFrame, value.get_columns())
    if type(value) is polars.Series:
        return values.call(polars.Series, value.name, value.to_list(), value.dtype)
    return None
