"""A calculator that reads arithmetic from a syntax tree and never runs it as code."""

import ast
import math
import operator
from collections.abc import Callable
from typing import Any

MAX_LENGTH = 500  # characters; with MAX_BITS this bounds the work
MAX_BITS = 1024  # of any whole number on the way, which is also where floats end

_TOO_LARGE = "the result is too large"
_SYMBOLS = str.maketrans({"^": "**", "×": "*", "÷": "/", "−": "-"})


def _power(base: float, exponent: float) -> float:
    if isinstance(base, int) and isinstance(exponent, int) and exponent >= 0:
        if (abs(base).bit_length() - 1) * exponent > MAX_BITS:
            raise OverflowError
        return base**exponent
    return math.pow(base, exponent)


def _round(value: float, digits: int = 0) -> float:
    if abs(digits) > MAX_BITS:  # Python would compute 10**digits
        raise OverflowError
    return round(value, digits)


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "min": min,
    "max": max,
    "round": _round,
    "ln": math.log,
    **{
        name: getattr(math, name)
        for name in ("sqrt", "exp", "log", "log2", "log10", "sin", "cos", "tan", "floor", "ceil")
    },
}
_CONSTANTS = {"pi": math.pi, "e": math.e}


def calculator(expression: str) -> str:
    """Works out an arithmetic expression of numbers. It knows no facts.

    Anything else raises ``ValueError``, as does a number beyond about 10^308.

    >>> calculator("2^10 + 0.1 + 0.2")
    '1024.3'
    >>> calculator("9**9**9")
    Traceback (most recent call last):
    ValueError: the result is too large
    """
    if len(expression) > MAX_LENGTH:
        raise ValueError(f"the expression is longer than {MAX_LENGTH} characters")
    try:
        value = _value(ast.parse(expression.translate(_SYMBOLS).strip(), mode="eval").body)
    except (SyntaxError, TypeError, RecursionError):
        raise ValueError("this is not an arithmetic expression") from None
    except OverflowError:
        raise ValueError(_TOO_LARGE) from None
    except ZeroDivisionError:
        raise ValueError("division by zero") from None
    return str(value) if isinstance(value, int) else f"{value:.15g}"


def _value(node: ast.expr) -> float:
    value: float
    match node:
        case ast.Constant(value=int() | float() as number) if not isinstance(number, bool):
            value = number
        case ast.Name(id=name) if name in _CONSTANTS:
            value = _CONSTANTS[name]
        case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
            value = _OPERATORS[type(op)](_value(operand))
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            value = _OPERATORS[type(op)](_value(left), _value(right))
        case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if name in _FUNCTIONS:
            value = _FUNCTIONS[name](*map(_value, args))
        case _:
            raise ValueError(f"use only numbers, + - * / // % ^ and {', '.join(_FUNCTIONS)}")
    if not math.isfinite(value):  # raises OverflowError itself for a whole number past MAX_BITS
        raise OverflowError
    return value
