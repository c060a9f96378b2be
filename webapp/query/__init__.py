"""Grammar and builder -> one query tree -> one SQL statement."""
