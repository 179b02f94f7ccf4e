"""Takes apart the NumPy arrays whose memory is another object's, or a file's."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Reduced = tuple[Any, ...]

LARGEST_SHARED_BASE = 100_000  # items of an array that no variable holds, kept for a view's sake


def as_view(array: Any, variables: Callable[[], list[Any]]) -> Reduced | None:
    """A NumPy view goes on sharing its base's memory. Pickle would make a copy of it."""
    base = array.base
    if type(base) is memoryview and type(base.obj).__name__ in ("array", "bytearray"):
        base = base.obj
    if type(base).__name__ in ("array", "bytearray") and array.size:  # from `np.frombuffer`
        start = sys.modules["numpy"].frombuffer(base, "B").ctypes.data
        return type(array), (
            array.shape,
            array.dtype,
            base,
            array.ctypes.data - start,
            array.strides,
        )
    if type(base) is not type(array) or base.dtype.hasobject or not array.size:
        return None
    others = (it for it in variables() if type(it) is type(array) and it is not array)
    is_shared = base.size <= LARGEST_SHARED_BASE or any(
        base is it or base is it.base for it in others
    )
    if not (is_shared and base.flags.c_contiguous):
        return None
    offset = array.__array_interface__["data"][0] - base.__array_interface__["data"][0]
    view = type(array), (array.shape, array.dtype, base, offset, array.strides)
    return view if array.flags.writeable else (*view, False, None, None, type(array).setflags)


def mapped_array(array: Any) -> Reduced:
    """It goes on standing for its file. A part of one is copied, as pickle does."""
    if array.mode not in ("r", "r+", "w+") or type(array.base).__name__ != "mmap":
        return sys.modules["numpy"].array, (array.view(sys.modules["numpy"].ndarray),)
    mode, order = array.mode.replace("w", "r"), "C" if array.flags.c_contiguous else "F"
    return type(array), (array.filename, array.dtype, mode, array.offset, array.shape, order)
