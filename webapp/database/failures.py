"""What a psycopg error means for the caller, and what of it may be logged."""

import psycopg

# Classes of SQLSTATE whose primary message names objects or states, but quotes no value.
_FREE_OF_VALUES = ("08", "0A", "23", "25", "28", "3D", "3F", "40", "42", "53", "55", "57")
_SYNTAX_ERROR = "42601"


def is_outage(error: psycopg.Error) -> bool:
    """Whether the database was out of reach or out of connections, whatever was asked of it."""
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError)
    return error.sqlstate.startswith(("08", "57P", "53300"))


def is_lost_link(error: psycopg.Error) -> bool:
    """Whether PostgreSQL's own answer never came. A pooler reports that with a class 08 error."""
    return error.sqlstate is None or error.sqlstate.startswith("08")


def describe_safely(error: psycopg.Error) -> str:
    """Describe an error without the values that PostgreSQL's message and details may quote."""
    diagnostics = error.diag
    if diagnostics.sqlstate is None:  # Raised on our side of the connection.
        safe = not isinstance(error, psycopg.DataError)
        return " ".join(str(error).split()) if safe else "a value could not be converted"
    is_users_own = diagnostics.source_function == "exec_stmt_raise"
    is_of_a_value = "parameter $" in (diagnostics.context or "")  # As when a regclass is not found.
    state = diagnostics.sqlstate
    if state.startswith(_FREE_OF_VALUES) and not (
        state == _SYNTAX_ERROR or is_users_own or is_of_a_value
    ):
        return f"SQLSTATE {state}: {diagnostics.message_primary}"
    return f"SQLSTATE {state} (its message may quote values, and is left out)"
