"""Headwater turns a plain PostgreSQL database into a live backend."""
