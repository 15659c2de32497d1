"""Turns the quantization arguments of `compile` into the compiler's options."""

from __future__ import annotations

from typing import Any

from tensmith import _native


def choose_quantization(
    options: _native.CompileOptions, quantize: str | None, calibrate: Any, observer: str | None
) -> None:
    options.quantize = quantize or ""
