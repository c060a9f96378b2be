"""Judges a packing list's fields against the shipment as it was booked."""

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from string import ascii_uppercase, digits
from typing import Any, NamedTuple

_WEIGHT_TOLERANCE = Decimal("0.02")
# ISO 6346 numbers the letters from 10, and skips the multiples of 11.
_CHARACTER_VALUES = dict(
    zip(digits + ascii_uppercase, (n for n in range(39) if n not in (11, 22, 33)), strict=True)
)


class Check(NamedTuple):
    passed: bool
    detail: str


def check(field: str, value: str, shipment: Mapping[str, Any]) -> Iterator[Check]:
    match field:
        case "Shipment":
            yield _same(value, shipment["reference"])
        case "Container":
            yield _same(value, shipment["container"])
            is_valid = _is_container_number(value)
            yield Check(is_valid, f"{'A' if is_valid else 'Not a'} valid ISO 6346 number")
        case "Packages":
            yield _same(value, str(shipment["packages"]))
        case "Gross kg":
            booked = shipment["gross_kg"]
            is_near = abs(Decimal(value) - booked) <= booked * _WEIGHT_TOLERANCE
            verdict = "Within" if is_near else "Not within"
            yield Check(is_near, f"{verdict} {_WEIGHT_TOLERANCE:.0%} of {booked}")
        case _:
            raise ValueError("there is no rule for this field")


def _same(value: str, booked: str) -> Check:
    if value == booked.upper():
        return Check(True, "Matches the booking")
    return Check(False, f"The booking says {booked}")


def _is_container_number(text: str) -> bool:
    if not re.fullmatch(r"[A-Z]{3}[UJZ][0-9]{7}", text):
        return False
    total = sum(_CHARACTER_VALUES[each] * 2**place for place, each in enumerate(text[:10]))
    return total % 11 % 10 == int(text[10])
