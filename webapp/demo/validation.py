"""Checks on what users type."""

from webapp.demo.errors import Refusal


def required_text(label: str, text: str, longest: int) -> str:
    text = text.strip()
    if not text:
        raise Refusal(422, f"{label} is empty.")
    if len(text) > longest:
        raise Refusal(422, f"{label} is longer than {longest:,} characters.")
    if "\0" in text:
        raise Refusal(422, f"{label} contains a NUL character.")
    return text
