"""FastAPI and asyncpg as their docs teach: a pool, a transaction, and declared return types."""

import json
import os
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

import asyncpg
import jwt
from fastapi import FastAPI, Header, Response
from pydantic import BaseModel

QUERIES = json.loads(Path(__file__).with_name("queries.json").read_text())
KEY = jwt.Key.load(os.environ["JWT_SECRET"], "HS256")
Authorization = Annotated[str, Header()]


class Note(BaseModel):
    org_id: int
    body: str
    rank: int


async def decode_json(conn):
    await conn.set_type_codec("json", encoder=json.dumps, decoder=json.loads, schema="pg_catalog")


@asynccontextmanager
async def lifespan(app):
    async with asyncpg.create_pool(os.environ["DATABASE_URL"], init=decode_json) as app.state.pool:
        yield


app = FastAPI(lifespan=lifespan)


async def as_user(authorization, name, *values):
    claims = jwt.decode(authorization[7:], KEY, ["HS256"])
    async with app.state.pool.acquire() as conn, conn.transaction():
        await conn.execute(QUERIES["identify"], claims["role"], json.dumps(claims))
        return [dict(row) for row in await conn.fetch(QUERIES[name], *values)]


@app.get("/{name}/{id}")
async def read(name: str, id: int, authorization: Authorization) -> list[dict[str, Any]]:
    return await as_user(authorization, name, id)


@app.post("/notes", status_code=201)
async def insert_one(note: Note, authorization: Authorization) -> list[dict[str, Any]]:
    return await as_user(authorization, "insertOne", note.org_id, note.body, note.rank)


@app.post("/notes/bulk")
async def insert_many(notes: list[Note], authorization: Authorization) -> Response:
    columns = ([getattr(note, name) for note in notes] for name in Note.model_fields)
    await as_user(authorization, "insertMany", *columns)
    return Response(status_code=201)
