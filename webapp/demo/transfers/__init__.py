"""Accounts, and moving money between them."""
