"""The operator's pages at /console. They only read."""
