"""A call to boxsift on NumPy data, which can be run on any device and checked against the reference."""

import dataclasses
import functools

import numpy as np

import boxsift
import reference


def moved(value, put):
    """An argument with its arrays passed through `put`."""
    if dataclasses.is_dataclass(value):
        return dataclasses.replace(value, **{name: moved(field, put) for name, field in vars(value).items()})
    return put(value) if isinstance(value, np.ndarray) else value


def as_tuple(result):
    return tuple(result) if isinstance(result, tuple) else (result,)


def _brief(value):
    return f"{value.dtype}{list(value.shape)} strides {value.strides}"


class Call:
    def __init__(self, name, *args, **options):
        self.name, self.args, self.options = name, args, options

    def __repr__(self):
        brief = self.mapped(_brief)
        return f"{self.name}(*{brief.args}, **{brief.options})"

    def mapped(self, put):
        options = {name: moved(value, put) for name, value in self.options.items()}
        return Call(self.name, *(moved(value, put) for value in self.args), **options)

    def __call__(self, library=boxsift):
        return as_tuple(getattr(library, self.name)(*self.args, **self.options))

    @functools.cached_property
    def expected(self):
        return self(reference)

    def on(self, device):
        """The results, as NumPy arrays."""
        return tuple(map(device.get, self.mapped(device.put)()))

    def check(self, device):
        """Asserts that the results equal the reference's, and returns them."""
        results = self.on(device)
        for result, expected in zip(results, self.expected, strict=True):
            assert result.shape == expected.shape, self
            np.testing.assert_array_equal(result.astype(np.float64), expected.astype(np.float64), repr(self))
        return results

    def check_bytes(self, results):
        """Asserts that these NumPy arrays are, bit for bit, what the call gives on NumPy's own."""
        for result, expected in zip(results, self(), strict=True):
            assert (result.shape, result.dtype) == (expected.shape, expected.dtype), self
            bits = f"u{expected.itemsize}"
            np.testing.assert_array_equal(result.view(bits), expected.view(bits), repr(self))
