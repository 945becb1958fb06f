"""Tracing NumPy code, much as `jax.jit` does, so that sessions and ONNX need no copy of a model.

A function that is called with `Traced` arrays leaves a graph of NumPy calls. Whatever does not depend on its inputs
is computed at once, and whatever no output needs is left out.
"""

import itertools
import operator
import types
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NoReturn

import numpy as np

CONSTANT, SETTING, INPUT = range(3)  # from the least changeable to the most
_NEUTRAL = {np.add: 0, np.subtract: 0, np.multiply: 1, np.divide: 1}  # second operands that change nothing
_REDUCTIONS: dict[Any, Any] = {np.sum: np.add, np.max: np.maximum, np.any: np.logical_or}
_NUMBERS = itertools.count()


class Traced(np.lib.mixins.NDArrayOperatorsMixin):
    """An array that remembers the NumPy call which made it, unless it is an input or a constant."""

    def __init__(self, value: Any, source: int = INPUT, call: Any = None) -> None:
        self.value = np.asarray(value)  # for the example that is traced
        self.source = source  # the most changeable thing that it depends on
        self.call = call  # the function, its arguments and its keyword arguments
        self.number = next(_NUMBERS)

    def __array_namespace__(self) -> Any:
        return _NAMESPACE

    def __array_function__(self, function: Any, kinds: Any, args: Any, kwargs: Any) -> "Traced":
        return _call(function, *args, **kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any) -> "Traced":
        """Casts the operands to one type first, as ONNX demands and NumPy is quickest at."""
        assert method == "__call__", method
        args = tuple(np.array(one) if isinstance(one, tuple) else one for one in args)
        value = ufunc(*_values(args))
        operands = [asarray(one, np.result_type(*_values(args), value)) for one in args]
        is_neutral = ufunc in _NEUTRAL and not operands[1].source and np.all(operands[1].value == _NEUTRAL[ufunc])
        return operands[0] if is_neutral and operands[0].shape == value.shape else _call(ufunc, *operands)

    def __getitem__(self, index: Any) -> "Traced":
        return _call(getitem, self, *(index if isinstance(index, tuple) else (index,)))

    def __getattr__(self, name: str) -> Any:
        if name in ("sum", "max", "min", "any", "all", "argmax", "argmin", "astype", "swapaxes"):
            return partial(_call, getattr(np, name), self)
        return getattr(self.value, name) if name in ("shape", "ndim", "dtype") else self.__getattribute__(name)

    def reshape(self, *shape: Any) -> "Traced":
        return _call(np.reshape, self, tuple(np.ravel(shape).tolist()))

    def __len__(self) -> int:
        return len(self.value)

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("traced code cannot read an array's content, or branch on it")

    __bool__ = __array__
    # Python then falls back on the plain operator, so that no array changes in place.
    __iadd__ = __isub__ = __imul__ = __itruediv__ = __iand__ = __ior__ = lambda *_: NotImplemented


def asarray(array: Any, dtype: Any = None) -> Traced:
    traced = array if isinstance(array, Traced) else Traced(np.asarray(array, dtype, order="C"), CONSTANT)
    return traced if dtype is None or traced.dtype == dtype else _call(np.astype, traced, dtype)


_NAMESPACE = types.SimpleNamespace(**vars(np) | {"asarray": asarray})  # The others hand their calls to `Traced`.


def getitem(array: np.ndarray, *index: Any) -> Any:
    return array[index]


def calls(outputs: Iterable[Traced]) -> list[Traced]:
    """Returns the results of all calls that the outputs depend on, in the order in which they were made."""
    found, waiting = {}, list(outputs)
    while waiting:
        if (array := waiting.pop()).call and array.number not in found:
            found[array.number] = array
            waiting += _traced(array.call[1])
    return [found[number] for number in sorted(found)]


class Replayed:
    """Runs a function of small arrays several times as fast, by repeating its NumPy calls on fixed buffers.

    The function takes a list of settings and one of arrays, in which None is allowed, and returns a tuple of arrays.
    It is traced once for each set of shapes. What depends on the settings alone is computed only when they are other
    objects than the last time, so they must not be changed in place.
    """

    def __init__(self, function: Callable[..., tuple[Any, ...]]) -> None:
        self._function = function
        self._idle: dict[tuple[Any, ...], list[Any]] = {}  # Each thread takes a program out while it runs it.

    def __call__(self, settings: tuple[Any, ...], arrays: tuple[Any, ...]) -> list[np.ndarray]:
        shapes = [None if array is None else array.shape for array in arrays]
        idle = self._idle.setdefault((*map(type, settings), *shapes), [])
        try:
            last, program = idle.pop()
        except IndexError:
            last, program = settings, self._program(settings, arrays)
        prepare, run, outputs = program
        if any(map(operator.is_not, settings, last)):
            prepare(settings)
        run(arrays)
        results = [output.copy() for output in outputs]
        idle.append((settings, program))
        return results

    def __reduce__(self) -> tuple[Any, ...]:
        return Replayed, (self._function,)  # Copies of the buffers would no longer be views of each other.

    def _program(self, settings: tuple[Any, ...], arrays: tuple[Any, ...]) -> tuple[Any, ...]:
        given = {
            source: [None if one is None else Traced(np.array(one), source) for one in values]
            for source, values in ((SETTING, settings), (INPUT, arrays))
        }
        outputs = self._function(given[SETTING], given[INPUT])
        stages = []
        for source, inputs in given.items():
            steps = [step for result in calls(outputs) if result.source == source for step in _steps(result)]
            buffers = [(number, one.value) for number, one in enumerate(inputs) if one is not None]
            stages.append(partial(_repeat, buffers, steps))
        return *stages, _values(outputs)


def _repeat(buffers: list[tuple[int, np.ndarray]], steps: list[Any], inputs: tuple[Any, ...]) -> None:
    for number, buffer in buffers:
        buffer[...] = inputs[number]
    for step in steps:
        step()


def _steps(result: Traced) -> list[Callable[[], Any]]:
    """Returns the quickest calls that fill the result's buffer again. A view needs none."""
    function, operands, kwargs = result.call
    args, out = _values(operands), result.value
    if not out.size or any(np.may_share_memory(out, operand.value) for operand in _traced(operands)):
        return []
    if function in _REDUCTIONS and "axis" in kwargs:
        function, axis = _REDUCTIONS[function], kwargs["axis"]
        if args[0].shape[axis] != 2 or args[0].dtype != out.dtype:
            return [partial(function.reduce, *args, axis, None, out, kwargs.get("keepdims", False))]
        operands = [Traced(half.reshape(out.shape)) for half in np.split(args[0], 2, axis)]
    if function is np.matmul and out.size == out.shape[-1]:
        return [partial(args[0].reshape(-1).dot, args[1].reshape(args[1].shape[-2:]), out.reshape(-1))]
    if isinstance(function, np.ufunc):
        if function is not np.matmul:  # NumPy has a short cut for operands of one shape, or with one axis.
            spread = [(np.broadcast_to(one.value, out.shape).squeeze(), one.source) for one in operands]
            args, out = [value.copy() if source == CONSTANT else value for value, source in spread], out.squeeze()
        needs_keyword = function in (np.maximum, np.minimum)
        return [partial(function, *args, out=out) if needs_keyword else partial(function, *args, out)]
    fill = partial(operator.setitem, out, ...)
    if function is np.astype:
        return [partial(fill, args[0])]
    if function is np.where:
        return [partial(fill, args[2]), partial(np.copyto, out, np.asarray(args[1]), "unsafe", args[0])]
    if function is getitem and len(args) == 2 and isinstance(args[1], np.ndarray):
        return [partial(args[0].take, args[1], 0, out, "wrap")]
    if function is np.take_along_axis and args[0].size == args[0].shape[kwargs["axis"]]:
        return [partial(args[0].take, args[1], None, out, "wrap")]
    if function is np.concatenate:
        return [partial(np.concatenate, args[0], kwargs.get("axis", 0), out)]
    if function is np.argmax:
        return [partial(args[0].argmax, kwargs["axis"], out)]
    return [lambda: fill(function(*args, **kwargs))]


def _call(function: Any, *args: Any, **kwargs: Any) -> Traced:
    source = max(operand.source for operand in _traced(args))
    return Traced(function(*_values(args), **kwargs), source, None if source == CONSTANT else (function, args, kwargs))


def _traced(args: Any) -> list[Traced]:
    return [part for one in args for part in (one if isinstance(one, list) else [one]) if isinstance(part, Traced)]


def _values(args: Any) -> list[Any]:
    return [one.value if isinstance(one, Traced) else _values(one) if isinstance(one, list) else one for one in args]
