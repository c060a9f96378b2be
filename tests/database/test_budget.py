import pytest

from webapp import db
from webapp.database.budget import Budget, Limit
from webapp.errors import SetupError
from webapp.settings import Settings


def fit(connections, behind_pooler=False, **environ):
    limit = Limit(connections, "the role", behind_pooler)
    return Budget.fit(Settings.parse({k: str(v) for k, v in environ.items()}), limit, 4, 4)


@pytest.mark.parametrize(
    ("connections", "environ", "pool_max", "total"),
    [
        (100, {}, 5, 27),
        (20, {}, 3, 19),
        (20, {"APP_INSTANCES": 2}, 1, 19),
        (20, {"PG_OTHER_SERVICES": "jobs=4, reports=2", "PG_RESERVED_CONNECTIONS": 2}, 2, 20),
        (100, {"PG_POOL_MIN": 9}, 9, 43),
        (20, {"behind_pooler": True}, 5, 3),
        (20, {"behind_pooler": True, "DIRECT_DATABASE_URL": "postgres://localhost"}, 5, 7),
    ],
)
def test_default_pools_shrink_to_fit(connections, environ, pool_max, total):
    budget = fit(connections, **environ)
    assert (budget.pool_max, budget.total, budget.fits) == (pool_max, total, True)


@pytest.mark.parametrize(
    ("connections", "environ", "remedy"),
    [
        (20, {"PG_POOL_MAX": 10}, "Set PG_POOL_MAX=3,"),
        (20, {"PG_POOL_MIN": 4}, "Set PG_POOL_MAX=3 and PG_POOL_MIN=3,"),
        (20, {"APP_INSTANCES": 3}, "Set WEB_CONCURRENCY=2,"),
        (20, {"PG_OTHER_SERVICES": "jobs=16"}, "Lower APP_INSTANCES, PG_OTHER_SERVICES"),
    ],
)
def test_what_cannot_fit_is_refused_with_a_setting_that_would(connections, environ, remedy):
    with pytest.raises(SetupError, match=remedy):
        fit(connections, **environ).require_fit()


def test_the_lowest_limit_counts(sql, admin):
    assert Limit.read(sql) == Limit.read(admin) == (197, "the server", False)
    admin.execute(f"alter database {sql.info.dbname} connection limit 30")
    assert Limit.read(sql)[:2] == (30, f"the database {sql.info.dbname}")
    assert Limit.read(admin).connections == 197


def test_a_layout_that_cannot_fit_stops_the_boot_and_shows_the_sum(serve, sql):
    sql.execute(f"alter database {sql.info.dbname} connection limit 20")
    server = serve(workers=4, env={"PG_POOL_MAX": 5, "PG_OTHER_SERVICES": "jobs=2"}, wait=False)
    assert server.process.wait(30) == 1
    assert (
        "20 pools (1 instance x 4 workers x 5) + 4 listeners (1 instance x 4 workers x 1)"
        " + 2 jobs"
        f" + 3 reserve = 29, and the database {sql.info.dbname} allows 20. Set PG_POOL_MAX=2,"
    ) in server.log()


def test_a_background_process_keeps_to_its_own_line(configure):
    configure(
        APP_SERVICE="jobs", PG_OTHER_SERVICES="reports=7,jobs=1", PG_POOL_MIN=3, PG_POOL_MAX=9
    )
    assert (db.pool.min_size, db.pool.max_size) == (1, 1)
    assert db.query_value("show application_name").endswith(" jobs")
    configure(APP_SERVICE="mailer")
    with pytest.raises(SetupError, match="add mailer="):
        db.query("select")
