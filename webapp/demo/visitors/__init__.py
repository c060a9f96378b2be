"""The sample user, whom anyone may be in development."""
