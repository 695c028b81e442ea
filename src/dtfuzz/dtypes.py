"""Element types, shapes and domains of values, and the arithmetic on them that needs no torch."""

from __future__ import annotations

import math
import re
from enum import StrEnum

Number = bool | int | float
Shape = tuple[int, ...]


class Domain(StrEnum):
    """The values that make sense for an input. It guides the generator and nothing else."""

    ANY = "any"
    INDEX = "index"  # 0 <= value < Tensor.limit
    SIGN = "sign"
    UNIT = "unit"
    POSITIVE = "positive"


class DType(StrEnum):
    BF16 = "bf16"
    FP16 = "fp16"
    FP32 = "fp32"
    FP64 = "fp64"
    INT64 = "int64"
    INT32 = "int32"
    INT16 = "int16"
    INT8 = "int8"
    UINT8 = "uint8"
    BOOL = "bool"
    FP8_E4M3 = "fp8e4m3"
    FP8_E5M2 = "fp8e5m2"

    @property
    def torch_name(self) -> str:
        name = self.value.replace("bf", "bfloat").replace("fp", "float")
        return name.replace("8e4m3", "8_e4m3fn").replace("8e5m2", "8_e5m2")

    @property
    def bits(self) -> int:
        return 8 if self is DType.BOOL else int(re.findall(r"\d+", self.value)[0])

    @property
    def is_float(self) -> bool:
        return self in _FLOAT_FORMATS

    @property
    def is_half(self) -> bool:
        return self in (DType.BF16, DType.FP16)

    @property
    def category(self) -> str:
        """`float`, `int` or `bool`: the classes that torch promotes between."""
        return "float" if self.is_float else "bool" if self is DType.BOOL else "int"

    @property
    def precision(self) -> int:
        """Significand bits of a float type, the hidden one included."""
        return _FLOAT_FORMATS[self][0]

    @property
    def max_exponent(self) -> int:
        """Finite values of a float type lie below 2 to this power."""
        return _FLOAT_FORMATS[self][1]

    @property
    def highest(self) -> int | float:
        if self is DType.FP8_E4M3:
            return 448.0  # its top code is NaN, and it has no infinity
        if self.is_float:
            return math.ldexp(1 - 2.0**-self.precision, self.max_exponent)
        return _INT_RANGES[self][1]

    @property
    def lowest(self) -> int | float:
        return -self.highest if self.is_float else _INT_RANGES[self][0]

    @property
    def smallest_normal(self) -> float:
        return math.ldexp(1.0, 2 - self.max_exponent + (self is DType.FP8_E4M3))

    def spacing(self, value: float) -> float:
        """The distance from `value` to the next value of this type away from zero."""
        if not self.is_float:
            return 1
        exponent = math.frexp(max(abs(value), self.smallest_normal))[1]
        return math.ldexp(1.0, exponent - self.precision)

    def fit(self, value: Number) -> Number:
        """The nearest value of this type: floats round to even, integers saturate."""
        if self is DType.BOOL:
            return bool(value)
        if not self.is_float:
            return 0 if value != value else int(max(self.lowest, min(self.highest, value)))
        value = float(value)
        if self is DType.FP64 or not math.isfinite(value):
            return value
        if abs(value) >= 2.0**self.max_exponent:
            return math.copysign(math.inf, value)
        step = self.spacing(value)
        rounded = abs(round(value / step) * step)
        return math.copysign(math.inf if rounded > self.highest else rounded, value)


_FLOAT_FORMATS = {
    DType.BF16: (8, 128),
    DType.FP16: (11, 16),
    DType.FP32: (24, 128),
    DType.FP64: (53, 1024),
    DType.FP8_E4M3: (4, 9),
    DType.FP8_E5M2: (3, 16),
}
# fp8 has next to no arithmetic: models only cast to it and multiply in it.
ARITHMETIC = tuple(dtype for dtype in DType if not dtype.startswith("fp8"))
_INT_RANGES = {
    DType.INT64: (-(2**63), 2**63 - 1),
    DType.INT32: (-(2**31), 2**31 - 1),
    DType.INT16: (-(2**15), 2**15 - 1),
    DType.INT8: (-128, 127),
    DType.UINT8: (0, 255),
    DType.BOOL: (0, 1),
}
