"""`live()` ends equal to a SELECT, and fetches only where a patch would not be exact."""

import json
import random
from contextlib import suppress

import pytest
from playwright.sync_api import TimeoutError

from tests.support import token

REST = "/rest/v1/"


@pytest.fixture(autouse=True)
def tasks(sql, installed):
    sql.execute("""
        create table projects (id int primary key, title text);
        create table tasks (
            id bigint primary key, project_id int references projects, owner text default 'alice',
            title text, score float8, due timestamptz, done bool, note json
        );
        alter table tasks enable row level security;
        create policy own on tasks using (owner = headwater.claims() ->> 'sub');
        grant select on projects, tasks to authenticated;
        select headwater.watch('projects'), headwater.watch('tasks');
        insert into projects values (1, 'one'), (2, 'two')""")


@pytest.fixture
def expect_rows(tab, sql):
    def expect_rows(name, select):
        rows = sql.execute(f"select coalesce(json_agg(t), '[]') from ({select}) t").fetchone()[0]
        with suppress(TimeoutError):
            tab.until(
                "([name, rows]) => JSON.stringify(heard[name].at(-1)) === "
                "JSON.stringify(JSON.parse(rows))",
                [name, json.dumps(rows)],
            )
        assert tab.run("(name) => heard[name].at(-1)", name) == rows

    return expect_rows


def hold_fetches(tab):
    """Let the server answer each fetch at once, and the client hear of it on `held.shift()()`."""
    tab.run("""() => {
      const realFetch = fetch;
      window.held = [];
      window.fetch = async (url, options) => {
        const response = await realFetch(url, options);
        if (url.includes("/rest/")) await new Promise((release) => held.push(release));
        return response;
      };
    }""")


QUERIES = {
    "select=id,title&order=id.desc": "select id, title from mine order by id desc",
    "done=is.true&order=due.desc,id": "select * from mine where done order by due desc, id",
    "or=(score.gt.0,score.is.null)&order=done.nullsfirst,score.desc.nullslast,id": (
        "select * from mine where score > 0 or score is null"
        " order by done nulls first, score desc nulls last, id"
    ),
    "select=id,title&order=title,id": "select id, title from mine order by title, id",
    "select=title&order=id&limit=3": "select title from mine order by id limit 3",
    "select=id,...projects!inner(title)&projects.title=neq.b&order=id": (
        "select m.id, p.title from mine m join projects p on p.id = project_id"
        " where p.title <> 'b' order by m.id"
    ),
}


def write_at_random(sql, chance):
    def pick(*values):
        return chance.choice(values)

    id, other, kind = chance.randrange(30), chance.randrange(30), chance.random()
    if kind < 0.7:
        sql.execute(
            """insert into tasks values (%s, %s, %s, %s, %s, %s, %s) on conflict (id) do update
               set (project_id, owner, title, score, due, done) = (excluded.project_id,
                   excluded.owner, excluded.title, excluded.score, excluded.due, excluded.done)""",
            [
                id,
                pick(1, 2),
                pick("alice", "alice", "alice", "bob"),
                pick("a", "B", "é", "10", None),
                pick(-1.5, 0.0, 2.0, 10.0, 1e20, None),
                pick(f"2030-01-01 00:00:00.000{chance.randrange(999):03}Z", "1969-12-31Z", None),
                pick(True, True, False, None),
            ],
        )
    elif kind < 0.8:
        sql.execute("delete from tasks where id = %s", [id])
    elif kind < 0.88:
        move = "update tasks set id = %s where id = %s and %s not in (select id from tasks)"
        sql.execute(move, [other, id, other])
    elif kind < 0.96:
        sql.execute("update projects set title = %s where id = %s", [pick(*"abc"), pick(1, 2)])
    elif kind < 0.99:
        sql.execute("select headwater.reset('alice')")
    else:
        sql.execute("truncate tasks")


@pytest.mark.parametrize("seed", [1, 2])
def test_random_writes_and_disconnects_end_equal_to_a_select(tab, link, sql, expect_rows, seed):
    chance = random.Random(seed)
    sql.execute("create view mine as select * from tasks where owner = 'alice'")
    for query in QUERIES:  # Each joins in the midst of writes.
        tab.run("(query) => void live(query, 'tasks', query)", query)
        for _ in range(40):
            write_at_random(sql, chance)
            tab.page.wait_for_timeout(chance.randrange(10))
            if chance.random() < 0.015:
                link.cut()
    for _ in range(3):
        for query, select in QUERIES.items():
            expect_rows(query, select)
        link.cut()
        for _ in range(20):
            write_at_random(sql, chance)
    for query, select in QUERIES.items():
        expect_rows(query, select)


def test_an_exact_query_is_fetched_once(tab, sql, expect_rows):
    tab.live("tasks", "tasks", "order=due.desc,id")
    for statement in [
        "insert into tasks (id, due) values (1, '2030-01-01Z'), (2, '2030-01-01 00:00:00.000001Z')",
        """insert into tasks (id, note) values (3, E'{\\n"a": "1234567890123456789 \\\\""}')""",
        "update tasks set id = 4, due = null where id = 1",
        "truncate tasks",
    ]:
        sql.execute(statement)
        expect_rows("tasks", "select * from tasks order by due desc, id")
    assert tab.count_requests(REST) == 1


def test_a_value_that_cannot_be_ranked_is_left_to_the_server(tab, sql, expect_rows):
    tab.live("tasks", "tasks", "select=id,due&order=due")
    for id, due in enumerate(["2030-01-01Z", "infinity", "0044-03-15 BC", "2031-01-01Z"]):
        sql.execute("insert into tasks (id, due) values (%s, %s)", [id, due])
        expect_rows("tasks", "select id, due from tasks order by due")


def test_big_keys_stay_apart(tab, sql):
    big = 2**53
    sql.execute("insert into tasks (id) values (%s), (%s)", [big + 1, big])
    tab.live("tasks", "tasks", "select=id&order=id")
    sql.execute("insert into tasks (id) values (5), (%s)", [10**18])
    sql.execute("delete from tasks where id = %s", [big])
    tab.until("heard.tasks.at(-1).length === 3")
    assert tab.run("heard.tasks.at(-1)") == [{"id": 5}, {"id": str(big + 1)}, {"id": str(10**18)}]


@pytest.mark.parametrize("query", ["select=id&order=id", "select=id&order=id&limit=9"])
def test_changes_during_the_first_fetch_are_not_lost(tab, sql, expect_rows, query):
    sql.execute("insert into tasks (id) values (1), (2)")
    hold_fetches(tab)
    tab.listen("witness", table="tasks")
    tab.run("(query) => void live('tasks', 'tasks', query)", query)
    tab.until("held.length === 1")
    sql.execute("delete from tasks where id = 1; insert into tasks (id) values (3)")
    tab.heard("witness", 2)

    assert tab.run("held.length") == 1
    tab.run("void setInterval(() => held.shift()?.(), 10)")
    expect_rows("tasks", "select id from tasks order by id")


def test_a_slow_response_does_not_undo_a_newer_change(tab, sql):
    sql.execute("insert into tasks (id, title) values (1, 'old')")
    tab.live("tasks", "tasks", "select=id,title")
    hold_fetches(tab)
    sql.execute("select headwater.reset('alice')")
    tab.until("held.length === 1")
    sql.execute("update tasks set title = 'new'")
    tab.heard("tasks", 2)
    tab.run("held.shift()()")
    assert [rows[0]["title"] for rows in tab.heard("tasks", 3)] == ["old", "new", "new"]


def test_steady_writes_neither_starve_nor_flood_a_query_that_fetches(tab, sql):
    tab.live("tasks", "tasks", "select=id&order=id.desc&limit=1")
    writes = 0
    while tab.run("heard.tasks.length") < 4:
        assert writes < 3000, "the query is waiting for a pause"
        sql.execute("insert into tasks (id) select %s + generate_series(0, 4)", [writes])
        writes += 5
        tab.page.wait_for_timeout(10)
    tab.until("(last) => heard.tasks.at(-1)[0].id === last", writes - 1)
    assert tab.count_requests(REST) < writes / 2


def test_a_changed_table_is_described_again(tab, sql, expect_rows):
    sql.execute("insert into tasks (id, score) values (1, 9), (2, 10)")
    tab.live("tasks", "tasks", "select=id,score&order=score")
    sql.execute("""
        select headwater.unwatch('tasks');
        alter table tasks alter score type text;
        select headwater.watch('tasks')""")
    expect_rows("tasks", "select id, score from tasks order by score")
    sql.execute("insert into tasks (id, score) values (3, '5')")
    expect_rows("tasks", "select id, score from tasks order by score")


def test_a_policy_that_looks_things_up_is_followed(tab, sql, expect_rows):
    sql.execute("""
        alter policy own on tasks using (project_id in (select id from projects where id = 1));
        insert into tasks (id, project_id) values (1, 1), (2, 1), (3, 2)""")
    tab.live("tasks", "tasks", "select=id,name:title&order=id")
    sql.execute("update tasks set project_id = 3 - project_id, title = 'moved' where id > 1")
    expect_rows("tasks", "select id, title as name from tasks where project_id = 1 order by id")


def test_a_failed_fetch_is_tried_again_and_a_refused_one_is_not(tab, expect_rows):
    tab.page.route(f"**{REST}**", lambda route: route.abort(), times=2)
    tab.live("projects", "projects", "order=id")
    expect_rows("projects", "select * from projects order by id")

    tab.run("void live('bad', 'projects', 'order=titel')")
    tab.until_status("bad", "CLOSED")
    assert tab.run("errors.bad.message") == "column projects.titel does not exist"


def test_the_server_says_which_queries_can_be_patched(server, sql):
    sql.execute("""
        create table labels (id int primary key, secret text);
        create table task_labels (
            task_id bigint references tasks, label_id int references labels,
            primary key (task_id, label_id)
        );
        create table remarks (id int primary key, task_id bigint references tasks);
        create function loud(tasks) returns text language sql return upper($1.title);
        grant select on labels, task_labels, remarks to authenticated;
        select headwater.watch('labels', '{secret}'), headwater.watch('task_labels')""")

    def describe(query):
        return server.get(f"/realtime/v1/describe/{query}", {"Authorization": f"Bearer {token()}"})

    exact = ["tasks", "public.tasks?select=id,t:title,note->a&not.or=(id.eq.1)", "labels?select=id"]
    inexact = [
        "labels",
        "labels?select=id&secret=eq.x",
        "tasks?offset=1",
        "tasks?order=title",
        "tasks?order=note->a",
        "tasks?select=id&order=due",
        "tasks?select=key:id",
        "tasks?select=id::text",
        "tasks?select=*,id:title",
        "tasks?select=count",
        "tasks?select=id,loud",
        "tasks?loud=eq.A",
    ]
    assert [query for query in exact + inexact if describe(query).json["patch"]] == exact

    embedding = "tasks?select=labels(id),remarks(id)&labels.id=eq.1&remarks=is.null&id=gt.2"
    assert describe(embedding).json["subs"] == [
        '"public"."tasks"?id=gt.2&select=%22id%22',
        '"public"."task_labels"?select=%22task_id%22%2C%22label_id%22',
        '"public"."labels"?select=%22id%22',
    ]
    assert describe("remarks").json["code"] == "HW100"
    assert server.get("/realtime/v1/describe/tasks").status == 401
