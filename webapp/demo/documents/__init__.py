"""Uploaded documents, and the checks that run on them afterwards."""
