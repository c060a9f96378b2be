import threading
import tracemalloc
from dataclasses import dataclass

import psycopg
import pytest
from psycopg_pool import ConnectionPool

from webapp import Identity, camel_case, db

ALICE = Identity("authenticated", {"sub": "alice"})
WHO = "select current_user || ' ' || coalesce(current_setting('request.jwt.claims', true), '')"


@pytest.fixture(autouse=True)
def notes(configure, sql):
    """A pool of one: a second borrow would hang, and any leak reaches the next call."""
    configure(PG_POOL_MAX=1, PG_CONNECTION_TIMEOUT_MS=2000)
    sql.execute("create table notes (id int primary key, body_text text)")
    return lambda: [id for (id,) in sql.execute("select id from notes order by id")]


def add(id, through=db):
    through.execute("insert into notes values (%s, 'x')", [id])


def fail():
    raise KeyError


def test_rows_come_as_dicts_dataclasses_or_camel_case():
    @dataclass
    class Note:
        id: int
        body_text: str

    assert db.execute("insert into notes values (%s, %s)", [1, "a'b"]) == 1
    assert db.query("table notes") == [{"id": 1, "body_text": "a'b"}]
    assert db.query_one("table notes", row=Note) == Note(1, "a'b")
    assert db.query("select *, '{\"a_b\": 1}'::json as _raw_json from notes", row=camel_case) == [
        {"id": 1, "bodyText": "a'b", "_rawJson": {"a_b": 1}}
    ]
    assert db.query_value("select count(*) from notes") == 1
    assert db.query_one("select 1 where false") is None


def test_no_row_or_column_is_dropped_in_silence():
    with pytest.raises(psycopg.errors.TooManyRows):
        db.query_one("select generate_series(1, 2)")
    with pytest.raises(psycopg.ProgrammingError, match="two columns named 'id'"):
        db.query("select 1 as id, 2 as id")


def test_a_bare_pool_block_is_a_transaction(notes):
    assert isinstance(db.pool, ConnectionPool)
    add(1)  # Runs in autocommit, which must not carry over.
    with pytest.raises(KeyError), db.pool.connection() as conn:  # noqa: PT012
        conn.execute("insert into notes values (2)")
        fail()
    with db.pool.connection() as conn:
        conn.execute("insert into notes values (3)")
        assert notes() == [1]
    assert notes() == [1, 3]


@pytest.mark.parametrize("block", [db.transaction, lambda: db.pool.connection()])
def test_every_kind_of_call_joins_the_block_it_is_in(block, notes):
    def work():
        with block():
            with db.transaction():
                add(1)
            add(2)
            with db.pool.connection() as conn:
                conn.execute("insert into notes values (3)")
            with db.session() as session:
                add(4, session)
            with db.cursor("select id from notes order by id") as rows:
                assert [row["id"] for row in rows] == [1, 2, 3, 4]
            fail()

    with pytest.raises(KeyError):
        work()
    assert notes() == []


def test_a_nested_block_is_a_savepoint(notes):
    with db.transaction() as tx:
        add(1, tx)
        with pytest.raises(psycopg.errors.UniqueViolation), tx.transaction():  # noqa: PT012
            add(2)
            add(1)
        add(3)
    assert notes() == [1, 3]


def test_the_rest_of_a_block_is_a_transaction_after_its_own_commit(notes):
    def work():
        with db.pool.connection() as conn:
            add(1)
            conn.commit()
            with db.transaction():
                add(2)
            fail()

    with pytest.raises(KeyError):
        work()
    assert notes() == [1]


def test_a_swallowed_error_does_not_pass_for_a_commit(notes):
    def work():
        with db.transaction():
            add(1)
            with pytest.raises(psycopg.errors.UniqueViolation):
                add(1)

    with pytest.raises(psycopg.errors.InFailedSqlTransaction, match="nested block"):
        work()
    assert notes() == []


def test_a_failure_at_commit_is_raised(sql):
    sql.execute("create table later (id int unique deferrable initially deferred)")
    with pytest.raises(psycopg.errors.UniqueViolation), db.transaction():
        db.execute("insert into later values (1), (1)")
    assert db.query("table later") == []


def test_misuse_is_refused():
    with db.transaction() as tx:
        with pytest.raises(psycopg.ProgrammingError, match="outermost"):
            db.retry(lambda tx: None)
        with pytest.raises(psycopg.ProgrammingError, match="outermost"):
            db.transaction("serializable").__enter__()
    with pytest.raises(psycopg.ProgrammingError, match="has ended"):
        tx.query("select 1")
    with pytest.raises(psycopg.ProgrammingError, match=r"db\.transaction"):
        db.execute("begin")
    with pytest.raises(ValueError, match="isolation is one of"):
        db.transaction("serializable; drop table notes").__enter__()


def test_isolation_and_read_only_last_one_block():
    with db.transaction("repeatable read"):
        assert db.query_value("show transaction_isolation") == "repeatable read"
        with pytest.raises(psycopg.errors.ReadOnlySqlTransaction), db.transaction(read_only=True):
            add(1)
        add(1)
    assert db.query_value("show transaction_isolation") == "read committed"


def test_retry_runs_the_whole_function_again_after_a_conflict(sql):
    add(1)
    seen = []

    def append(tx):
        seen.append(tx.query_value("select body_text from notes"))
        if len(seen) == 1:
            sql.execute("update notes set body_text = 'theirs'")
        tx.execute("update notes set body_text = %s", [seen[-1] + "+ours"])
        return "done"

    assert db.retry(append) == "done"
    assert seen == ["x", "theirs"]
    assert db.query_value("select body_text from notes") == "theirs+ours"


@pytest.mark.parametrize(("sqlstate", "calls"), [("40P01", 3), ("23505", 1)])
def test_retry_gives_up(sqlstate, calls):
    made = []

    def work(tx):
        made.append(1)
        tx.execute(f"do $$ begin raise sqlstate '{sqlstate}'; end $$")

    with pytest.raises(psycopg.errors.lookup(sqlstate)):
        db.retry(work, attempts=3)
    assert len(made) == calls


def test_a_session_keeps_its_state_across_transactions(notes):
    with db.session() as session:
        session.execute("create temp table scratch as select 1 as id")
        with pytest.raises(KeyError), session.transaction():  # noqa: PT012
            add(2)
            fail()
        with db.transaction():
            db.execute("insert into notes select id from scratch")
        assert notes() == [1]


LITTER = [
    "set search_path = nowhere",
    "set statement_timeout = 0",
    "select set_config('app.tenant', '7', false)",
    "select pg_advisory_lock(7)",
    "create temp table scratch ()",
    "listen somewhere",
    "declare kept cursor with hold for select 1",
    "prepare mine as select 1",
    "select 1; prepare second as select 1",
    "deallocate all",
    "set session characteristics as transaction read only",
    "set role authenticated",
]
STATE = """
    select current_user, current_setting('search_path') as path,
        current_setting('statement_timeout') as timeout,
        current_setting('idle_in_transaction_session_timeout') as idle,
        current_setting('transaction_read_only') as read_only,
        coalesce(current_setting('app.tenant', true), '') as tenant, pg_backend_pid(),
        (select count(*) from pg_locks where locktype = 'advisory' and pid = pg_backend_pid())
        + (select count(*) from pg_class where relnamespace = pg_my_temp_schema())
        + (select count(*) from pg_listening_channels())
        + (select count(*) from pg_cursors where is_holdable)
        + (select count(*) from pg_prepared_statements where from_sql) as objects"""


def alone(statement):
    db.execute(statement)


def in_a_bare_block(statement):
    with db.pool.connection() as conn:
        conn.row_factory = psycopg.rows.dict_row
        conn.adapters.register_loader("int8", psycopg.types.string.TextLoader)
        conn.execute(statement)


def in_a_session(statement):
    with db.session() as session:
        session.execute(statement)


def before_a_failure(statement):
    with pytest.raises(KeyError), db.pool.connection() as conn:  # noqa: PT012
        conn.execute(statement)
        conn.commit()
        fail()


@pytest.mark.parametrize("run", [alone, in_a_bare_block, in_a_session, before_a_failure])
def test_session_state_never_reaches_the_next_borrower(run):
    clean = db.query_one(STATE)
    assert (clean["timeout"], clean["idle"], clean["objects"]) == ("15s", "30s", 0)
    for statement in LITTER:
        run(statement)
        assert db.query_one(STATE) == clean, statement
    with db.pool.connection() as conn:
        assert conn.execute("select 1").fetchone() == (1,)


def test_an_identity_lasts_as_long_as_its_call_or_block():
    alice = 'authenticated {"sub":"alice","role":"authenticated"}'
    assert db.as_user(ALICE).query_value(WHO) == alice
    assert db.query_value(WHO) == "app_owner "
    with db.transaction():
        assert db.as_user(ALICE).query_value(WHO) == alice
        assert db.query_value(WHO) == "app_owner "
        with db.as_user(ALICE).transaction():
            assert db.as_user(Identity("anon")).query_value(WHO) == 'anon {"role":"anon"}'
            assert db.query_value(WHO) == alice
        assert db.query_value(WHO) == "app_owner "
    with db.as_user(ALICE).session() as session:
        assert session.query_value(WHO) == db.query_value(WHO) == alice
        with db.transaction() as tx:
            assert tx.connection.execute(WHO).fetchone() == (alice,)
    assert db.query_value(WHO) == "app_owner "
    with db.transaction(), pytest.raises(psycopg.ProgrammingError, match="not that user's"):
        db.as_user(ALICE).connection.execute(WHO)


def test_an_identity_outlasts_a_commit_in_mid_block():
    with db.as_user(ALICE).transaction("serializable") as tx:
        tx.connection.commit()
        assert tx.query_value("show transaction_isolation") == "serializable"
        assert tx.connection.execute("select current_user").fetchone() == ("authenticated",)


@pytest.mark.parametrize("ending", ["commit", "rollback", "select 1; commit; begin"])
def test_sql_cannot_end_the_block_and_shed_its_identity(ending):
    def work():
        with db.as_user(ALICE).transaction() as tx:
            with pytest.raises(psycopg.ProgrammingError, match="ended the transaction"):
                tx.execute(ending)
            tx.query_value("select current_user")

    with pytest.raises(psycopg.OperationalError):
        work()


def numbers(count):
    with db.cursor("select generate_series(1, %s) as n", [count], batch=1) as rows:
        yield from rows


def test_breaking_out_of_a_generators_cursor_keeps_the_loops_writes(notes):
    for row in numbers(5):
        add(row["n"])
        break
    assert notes() == [1]


def test_a_generator_that_outlives_its_outer_block_cannot_touch_a_later_one(notes):
    inner = numbers(5)
    assert len(list(zip(numbers(2), inner, strict=False))) == 2
    with db.transaction():
        add(1)
        with pytest.raises(psycopg.OperationalError):
            list(inner)
    assert notes() == [1]


def test_no_identity_can_mean_the_owner():
    with pytest.raises(ValueError, match="not a role"):
        Identity("none")
    with pytest.raises(TypeError):
        db.as_user(None)


def test_a_cursor_holds_one_batch_at_a_time():
    tracemalloc.start()
    with db.cursor("select n, repeat('x', 1000) from generate_series(1, 30000) n") as rows:
        total = sum(row["n"] for row in rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == 30000 * 30001 // 2
    assert peak < 5_000_000


def test_a_repeated_query_survives_a_changed_table(sql):
    add(1)
    for _ in range(20):
        db.query("table notes")
    sql.execute("alter table notes add done bool, alter id type text")
    assert db.query("table notes") == [{"id": "1", "body_text": "x", "done": None}]


def test_threads_do_not_share_a_block(configure, notes):
    configure(PG_POOL_MAX=2)
    with pytest.raises(KeyError), db.transaction():  # noqa: PT012
        add(1)
        other = threading.Thread(target=add, args=[2])
        other.start()
        other.join()
        fail()
    assert notes() == [2]
