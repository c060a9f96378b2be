// Nchan has no link to PostgreSQL. This posts each notification to it, in order.
import { Agent, request } from "node:http";
import pg from "pg";

const { DATABASE_URL, PORT } = process.env;
const agent = new Agent({ keepAlive: true, maxSockets: 1 });
const listener = new pg.Client(DATABASE_URL);
await listener.connect();
listener.on("notification", ({ payload }) =>
  request(`http://127.0.0.1:${PORT}/publish`, { method: "POST", agent }, (res) => res.resume()).end(payload),
);
await listener.query("LISTEN feed");
