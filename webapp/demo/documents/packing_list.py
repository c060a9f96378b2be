"""Reads a CSV packing list as people save it, or says why it cannot."""

import csv
import io
import re
from collections.abc import Iterator
from decimal import Decimal

from webapp.demo.errors import Refusal
from webapp.demo.validation import required_text

_COLUMNS = ("shipment", "container", "packages", "gross_kg")
_MAX_LINES = 1000
# 1.250 and 1,250 are not matched: each means two things. Decimals after them settle which.
_NUMBER = re.compile(
    r"""
    (?P<whole> [0-9]{1,9}
             | [0-9]{1,3} (\s[0-9]{3}){1,2}
             | [0-9]{1,3} (,[0-9]{3}){1,2} (?=\.)
             | [0-9]{1,3} (\.[0-9]{3}){1,2} (?=,) )
    ([.,] (?P<fraction> [0-9]{1,2}))?
    """,
    re.VERBOSE,
)

Row = tuple[int, list[str]]


def extract(content: bytes) -> list[tuple[str, str]]:
    """The fields to check, with their values: each shipment and container, and two totals."""
    try:
        lines = list(_lines(content.decode("utf-8-sig")))
    except UnicodeDecodeError:
        raise Refusal(422, "The file is not UTF-8 text. Save it as CSV UTF-8.") from None
    except csv.Error as error:
        raise Refusal(422, f"The file is not valid CSV: {error}.") from None
    if not 1 <= len(lines) <= _MAX_LINES:
        raise Refusal(422, f"A packing list has 1 to {_MAX_LINES:,} lines under its header.")
    shipments, containers, packages, weights = zip(*lines, strict=True)
    return [
        *(("Shipment", each) for each in sorted(set(shipments))),
        *(("Container", each) for each in sorted(set(containers))),
        ("Packages", str(sum(packages))),
        ("Gross kg", f"{sum(weights):.2f}"),
    ]


def _lines(text: str) -> Iterator[tuple[str, str, int, Decimal]]:
    header, rows = _table(text)
    for number, cells in rows:
        if any(cells[len(header) :]):
            raise Refusal(422, f"Line {number} has more cells than the header.")
        if re.fullmatch(r"totals?:?", next(filter(None, cells)), re.IGNORECASE):
            raise Refusal(422, f"Line {number} is a total. Remove it: the lines are added up here.")
        named = dict(zip(header, cells, strict=False))
        shipment, container, packages, gross_kg = (
            required_text(f"Line {number}: {column}", named.get(column, ""), 40)
            for column in _COLUMNS
        )
        count = _number(packages, f"Line {number}: packages")
        if count != int(count):
            raise Refusal(422, f"Line {number}: packages is {packages}, not a whole number.")
        weight = _number(gross_kg, f"Line {number}: gross_kg")
        yield shipment.upper(), re.sub(r"[\s-]", "", container).upper(), int(count), weight


def _table(text: str) -> tuple[list[str], Iterator[Row]]:
    """The header and the rows below it. Anything above the header is a title."""
    for delimiter in ",;\t":
        rows = _rows(text, delimiter)
        for _, cells in rows:
            header = ["_".join(re.findall(r"[^\W_]+", cell.lower())) for cell in cells]
            if all(column in header for column in _COLUMNS):
                if repeated := [column for column in _COLUMNS if header.count(column) > 1]:
                    raise Refusal(422, f"The header has the column {repeated[0]} twice.")
                return header, rows
    raise Refusal(422, f"The file needs a header with the columns {', '.join(_COLUMNS)}.")


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield reader.line_num, cells


def _number(text: str, label: str) -> Decimal:
    if not (found := _NUMBER.fullmatch(text)):
        raise Refusal(
            422,
            f"{label} is {text}. Write a number such as 1250 or 1250.50, with no thousands"
            " separator and at most two decimals.",
        )
    whole = re.sub(r"\D", "", found["whole"])
    return Decimal(f"{whole}.{found['fraction'] or 0}")
