// What the Node peers share: their SQL, and one process for each core.
import cluster from "node:cluster";
import { readFileSync } from "node:fs";
import { availableParallelism } from "node:os";

export const queries = JSON.parse(readFileSync(new URL("queries.json", import.meta.url)));
export const columns = (rows) => ["org_id", "body", "rank"].map((key) => rows.map((row) => row[key]));

export function onEveryCore(serve) {
  if (!cluster.isPrimary) return serve();
  for (let n = 0; n < availableParallelism(); n++) cluster.fork();
}
