"""Row changes and messages, from the log in PostgreSQL to Server-Sent Events."""
