"""The table that the stream benchmarks write to, and ways to write to it."""

import time
from contextlib import contextmanager
from threading import Thread

import psycopg

from tests.support import token
from tests.support.streams import stream_path

_TABLE = """
    drop table if exists feed;
    create table feed (
        id bigint generated always as identity primary key,
        team int,
        body text default 'The quick brown fox jumps over the lazy dog.',
        at bigint default extract(epoch from clock_timestamp()) * 1000000
    );
    grant select on feed to authenticated;"""
UNWATCHED = _TABLE
WATCHED = _TABLE + "select headwater.watch('feed');"
UNDER_POLICY = f"""{WATCHED}
    alter table feed enable row level security;
    create policy own on feed using (team = (select (headwater.claims() ->> 'team')::int))"""
NOTIFYING = f"""{_TABLE}
    create or replace function notify() returns trigger language plpgsql as $$
    begin perform pg_notify('feed', row_to_json(new)::text); return null; end $$;
    create trigger notify after insert on feed for each row execute function notify()"""

INSERT = "\\set team random(0, 4)\ninsert into feed (team) values (:team)"


def as_user(number, sub="feed", **claims):
    return stream_path(sub), {"Authorization": f"Bearer {token(sub=f'user-{number}', **claims)}"}


def as_peers_user(number):
    return "/stream", as_user(number)[1]


@contextmanager
def trickle(stage, teams, pause=0.04):
    """Insert a row for each team in turn, with quiet between them."""

    def write():
        with psycopg.connect(stage.url, autocommit=True) as conn:
            for team in teams:
                time.sleep(pause)
                conn.execute("insert into feed (team) values (%s)", [team])

    writer = Thread(target=write)
    writer.start()
    yield
    writer.join()
