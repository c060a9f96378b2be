// Fastify and postgres.js, tuned: cached tokens, a pipelined transaction, JSON from PostgreSQL.
import { createVerifier } from "fast-jwt";
import Fastify from "fastify";
import postgres from "postgres";
import { columns, onEveryCore, queries } from "./common.mjs";

const { DATABASE_URL, JWT_SECRET, PORT } = process.env;

onEveryCore(async () => {
  const sql = postgres(DATABASE_URL);
  await sql`select 1`; // Its first query loads the array types, which a reserved connection needs.
  const verify = createVerifier({ key: JWT_SECRET, algorithms: ["HS256"], cache: 10_000 });

  async function asUser(request, text, values) {
    const claims = verify(request.headers.authorization.slice(7));
    const connection = await sql.reserve();
    const run = (text, values = []) => connection.unsafe(text, values, { prepare: true, simple: false });
    try {
      const [, , rows] = await Promise.all([
        run("begin"),
        run(queries.identify, [claims.role, JSON.stringify(claims)]),
        run(text, values),
        run("commit"),
      ]);
      return rows[0]?.body;
    } finally {
      connection.release();
    }
  }
  const asJson = (name) =>
    `with rows as (${queries[name]}) select coalesce(json_agg(rows), '[]')::text as body from rows`;

  const app = Fastify({ bodyLimit: 10 * 1024 * 1024 });
  app.get("/:name/:id", async (request, reply) => {
    reply.type("application/json");
    return asUser(request, asJson(request.params.name), [request.params.id]);
  });
  app.post("/notes", async (request, reply) => {
    const { org_id, body, rank } = request.body;
    reply.code(201).type("application/json");
    return asUser(request, asJson("insertOne"), [org_id, body, rank]);
  });
  app.post("/notes/bulk", async (request, reply) => {
    await asUser(request, queries.insertMany, columns(request.body));
    return reply.code(201).send();
  });
  await app.listen({ port: PORT, host: "127.0.0.1" });
});
