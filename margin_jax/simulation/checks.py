"""Refusing settings that are out of range."""

from __future__ import annotations

import numbers
from typing import Any

from margin_jax.errors import InputError


def check_number(name: str, value: Any, low: float = 0, high: float = 1) -> None:
    """Refuse anything but one number in ``[low, high]``."""
    if not (isinstance(value, numbers.Real) and low <= float(value) <= high):
        raise InputError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}")


def check_count(name: str, value: Any, low: int, high: int) -> None:
    """Refuse anything but one integer in ``[low, high]``."""
    if not (isinstance(value, numbers.Integral) and low <= int(value) <= high):
        raise InputError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}")
