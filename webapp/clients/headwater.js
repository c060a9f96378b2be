// Headwater's browser client: channels and live queries, on one stream that resumes by itself.

const SILENCE_MS = 45_000; // Three heartbeats.
const FIRST_RETRY_MS = 250;
const LONGEST_RETRY_MS = 10_000;
const DEBOUNCE_MS = 50;
const LONGEST_DEBOUNCE_MS = 500;

export function createClient(url, { token, silenceMs = SILENCE_MS } = {}) {
  const base = String(url).replace(/\/+$/, "");

  async function request(path, { headers, ...options }) {
    const renews = typeof token === "function";
    const bearer = renews ? await unlessAborted(token(), options.signal) : token;
    if (bearer) headers = { ...headers, Authorization: `Bearer ${bearer}` };
    const response = await fetch(base + path, { ...options, headers, cache: "no-store" });
    if (response.ok) return response;
    const error = await errorFrom(response);
    if (renews && error.status === 401) error.isRefusal = false; // The next token may do.
    throw error;
  }

  async function get(path, headers) {
    const response = await request(path, { headers, signal: AbortSignal.timeout(silenceMs) });
    return parseJson(await response.text());
  }

  const connection = new Connection(silenceMs, (subs, headers, signal) =>
    request("/realtime/v1/stream", {
      method: "POST",
      headers: { ...headers, "Content-Type": "application/json" },
      body: JSON.stringify({ subs }),
      signal,
    }),
  );

  return {
    channel: (name) => new Channel(name, connection, subscriptionFor),
    removeChannel: (channel) => channel.unsubscribe(),
    live: (table, query, callback, onStatus = logRefusal) =>
      new LiveQuery(connection, get, table, encodeQuery(query), callback, onStatus),
  };
}

// A channel on one of the app's own `live.stream` routes, which alone decides what is sent.
export function follow(url, { credentials = "same-origin", silenceMs = SILENCE_MS } = {}) {
  const connection = new Connection(silenceMs, async (_subs, headers, signal) => {
    const response = await fetch(url, { headers, signal, credentials, cache: "no-store" });
    if (response.ok) return response;
    throw await errorFrom(response);
  });
  return new Channel(String(url), connection, () => undefined);
}

export class HeadwaterError extends Error {
  name = "HeadwaterError";

  constructor(status, { message, code = null, details = null, hint = null }) {
    super(message ?? `The server answered ${status}`);
    const isRefusal = status < 500 && status !== 408 && status !== 429;
    Object.assign(this, { status, code, details, hint, isRefusal });
  }
}

// ---- Channels

class Channel {
  #connection;
  #subscriptionFor;
  #listeners = [];
  #member;

  constructor(name, connection, subscriptionFor) {
    this.name = name;
    this.#connection = connection;
    this.#subscriptionFor = subscriptionFor;
  }

  on(type, options, callback) {
    if (this.#member) throw new Error("Call on() before subscribe()");
    if (!["postgres_changes", "message", "reset"].includes(type)) {
      throw new TypeError(`A channel has postgres_changes, message and reset, but no ${type}`);
    }
    if (!callback) [options, callback] = [{}, options];
    this.#listeners.push({ type, options, callback, sub: this.#subscriptionFor(type, options) });
    return this;
  }

  subscribe(onStatus = logRefusal) {
    if (this.#listeners.every(({ type }) => type === "reset")) {
      throw new Error("Listen for postgres_changes or message before subscribe()");
    }
    this.#member ??= this.#connection.join({
      subs: this.#listeners.flatMap(({ sub }) => sub ?? []),
      onEvent: (event, data) => this.#dispatch(event, data),
      onStatus: (status, error) => {
        if (status === "CLOSED") this.#member = undefined;
        call(onStatus, status, error);
      },
    });
    return this;
  }

  async unsubscribe() {
    this.#connection.leave(this.#member);
    return "ok";
  }

  #dispatch(event, data) {
    for (const { type, options, callback, sub } of this.#listeners) {
      if (!this.#member || (sub && sub !== data.sub)) continue;
      if (event === "change" && type === "postgres_changes") {
        const { schema, table } = data;
        const isWanted =
          admits(options.event, data.type) &&
          admits(options.schema, schema) &&
          admits(options.table, table);
        const rows = { new: data.new ?? {}, old: data.old ?? {} };
        const change = { schema, table, eventType: data.type, ...rows };
        if (isWanted) call(callback, { ...change, commit_timestamp: null, errors: null });
      } else if (event === type && admits(options.topic, data.topic)) {
        call(callback, data);
      }
    }
  }
}

const admits = (wanted, actual) => wanted === undefined || wanted === "*" || wanted === actual;

function subscriptionFor(type, { schema, table = "", filter = "", select, topic = "" }) {
  if (type === "reset") return undefined;
  if (type === "message") return `topic:${topic}`;
  const name = (schema ? [schema, table] : [table]).map((part) => JSON.stringify(part)).join(".");
  const query = encodeQuery(filter);
  if (select) query.set("select", String(select));
  return `${name}?${query}`;
}

// In a string only & is special, so that `email=eq.a+b@example.com` means what it says.
function encodeQuery(query) {
  if (typeof query !== "string") return new URLSearchParams(query ?? {});
  const pairs = query.split("&").map((pair) => pair.split(/=(.*)/s));
  return new URLSearchParams(pairs.flatMap(([name, value = ""]) => (name ? [[name, value]] : [])));
}

// ---- The connection

// Carries the subscriptions of all its members on one stream, and keeps that stream's cursor.
class Connection {
  #silenceMs;
  #open;
  #members = new Set();
  #cursor;
  #run;

  constructor(silenceMs, open) {
    this.#silenceMs = silenceMs;
    this.#open = open;
  }

  join({ subs, onEvent, onStatus }) {
    // `since` is the log's last tick when the server first accepted the member.
    const member = { subs, onEvent, onStatus, since: undefined, status: undefined };
    this.#members.add(member);
    this.#restart();
    return member;
  }

  leave(member, error) {
    if (!this.#members.delete(member)) return;
    this.#restart();
    if (error) member.onStatus("CHANNEL_ERROR", error);
    member.onStatus("CLOSED");
  }

  #restart() {
    this.#run?.abort();
    this.#run = new AbortController();
    if (this.#members.size) this.#keepConnected(this.#run.signal);
  }

  async #keepConnected(signal) {
    let failures = 0;
    let delay = 0; // Even this lets the members that join together share one request.
    while (await sleep(delay, signal)) {
      let isExpired = false;
      let serverDelay;
      try {
        await this.#connect(signal, (fields) => {
          if (fields.event === "ready") failures = 0;
          if (fields.retry) serverDelay = Number(fields.retry);
          isExpired = fields.event === "expired";
          this.#receive(fields);
        });
        if (!isExpired) throw new Error("The stream ended");
      } catch (error) {
        if (signal.aborted) return;
        this.#report(error?.name === "TimeoutError" ? "TIMED_OUT" : "CHANNEL_ERROR", error);
      }
      delay = (!isExpired && serverDelay) || backoff(failures++);
    }
  }

  async #connect(signal, onFields) {
    const members = [...this.#members];
    const isNew = ({ since }) => since === undefined;
    if (members.every(isNew)) this.#cursor = undefined;
    try {
      // The replay that the others need must be kept from newcomers, as it predates them.
      if (this.#cursor && members.some(isNew)) {
        const now = await this.#probe(members, signal);
        for (const member of members) member.since ??= now;
      }
      await this.#read(members, this.#cursor, signal, onFields);
    } catch (error) {
      if (!error?.isRefusal) throw error;
      await this.#removeRefused(members, signal);
    }
  }

  // Opens a stream with no cursor, only to learn that it can be opened and where the log is now.
  async #probe(members, signal) {
    const ready = await this.#read(members, undefined, signal, ({ event }) => event === "ready");
    if (!ready) throw new Error("The stream ended");
    return tickOf(ready.id);
  }

  // A refusal is of the whole request, so bisect for the first member that brings it about.
  async #removeRefused(members, signal) {
    let [accepted, refused, refusal] = [0, members.length + 1, undefined];
    while (refused - accepted > 1) {
      const middle = Math.floor((accepted + refused) / 2);
      try {
        await this.#probe(members.slice(0, middle), signal);
        accepted = middle;
      } catch (error) {
        if (!error?.isRefusal) throw error;
        [refused, refusal] = [middle, error];
      }
    }
    if (refusal) this.leave(members[refused - 1], refusal); // Or else its cause has passed.
  }

  // Gives each event's fields to `onFields`, until that returns true or the stream ends.
  async #read(members, cursor, signal, onFields) {
    signal.throwIfAborted();
    const request = new AbortController();
    const abort = () => request.abort();
    const timeOut = () => request.abort(new DOMException("The stream is silent", "TimeoutError"));
    let watchdog = setTimeout(timeOut, this.#silenceMs);
    signal.addEventListener("abort", abort);
    try {
      const subs = [...new Set(members.flatMap((member) => member.subs))];
      const headers = cursor ? { "Last-Event-ID": cursor } : {};
      const response = await this.#open(subs, headers, request.signal);
      if (!response.headers.get("Content-Type")?.startsWith("text/event-stream")) {
        throw new Error(`${response.url} did not answer with an event stream`);
      }
      for await (const events of eventsByChunk(response.body)) {
        clearTimeout(watchdog);
        watchdog = setTimeout(timeOut, this.#silenceMs);
        for (const fields of events) {
          signal.throwIfAborted(); // A callback may have changed the members.
          if (onFields(fields)) return fields;
        }
      }
    } catch (error) {
      throw request.signal.reason ?? error;
    } finally {
      clearTimeout(watchdog);
      signal.removeEventListener("abort", abort);
      abort();
    }
  }

  #receive({ event, id, data }) {
    this.#cursor = id ?? this.#cursor;
    if (event === "ready") {
      for (const member of this.#members) member.since ??= tickOf(id);
      this.#report("SUBSCRIBED");
    } else if (event === "change" || event === "message" || event === "reset") {
      const parsed = parseJson(data);
      for (const member of [...this.#members]) {
        // A restored database may count its ticks from an earlier number.
        if (event === "reset" && parsed.reason === "cursor") member.since &&= 0;
        const isTheirs = !parsed.sub || !member.subs.length || member.subs.includes(parsed.sub);
        const isNews = event === "reset" || tickOf(id) > member.since;
        if (isTheirs && isNews && this.#members.has(member)) member.onEvent(event, parsed);
      }
    }
  }

  #report(status, error) {
    for (const member of [...this.#members]) {
      if (!this.#members.has(member) || (!error && member.status === status)) continue;
      member.status = status;
      member.onStatus(status, error);
    }
  }
}

// An event id begins with its tick, in hexadecimal. Only a client that ships with the server
// may rely on that.
const tickOf = (id) => parseInt(id, 16);

async function* eventsByChunk(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  let fields = {};
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = chunk.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    const events = [];
    for (const line of lines) {
      if (line) {
        const [name, value] = line.split(/: ?(.*)/s);
        fields[name] = name === "data" && fields.data ? `${fields.data}\n${value}` : value;
      } else {
        events.push(fields);
        fields = {};
      }
    }
    yield events;
  }
}

// ---- Live queries

// It fetches only once the stream is ready, and applies to the response every change that came
// meanwhile. The response may have some of them already: applied in order, they end the same.
class LiveQuery {
  #connection;
  #get;
  #table;
  #query;
  #callback;
  #onStatus;

  #recipe; // The server's account of how to follow the query.
  #doubts = 1; // How many reasons to ask for the recipe have come since it was last asked for.
  #member;
  #rows; // By key. Only where changes can be patched in.
  #changesMeanwhile; // Only while a fetch is under way.
  #staleSince;
  #isRefreshing = false;
  #isCurrent = false;
  #isPublishing = false;
  #failures = 0;
  #timer;
  #status;

  constructor(connection, get, table, query, callback, onStatus) {
    this.#connection = connection;
    this.#get = get;
    this.#table = table;
    this.#query = query;
    this.#callback = callback;
    this.#onStatus = onStatus;
    this.#refresh();
  }

  async unsubscribe() {
    clearTimeout(this.#timer);
    this.#leave();
    this.#report("CLOSED");
    return "ok";
  }

  get #isClosed() {
    return this.#status === "CLOSED";
  }

  #refreshSoon() {
    this.#staleSince ??= performance.now();
    if (this.#isRefreshing || this.#failures || this.#isClosed) return; // One is due anyway.
    const patience = this.#staleSince + LONGEST_DEBOUNCE_MS - performance.now();
    this.#refreshIn(Math.min(DEBOUNCE_MS, patience));
  }

  #refreshIn(ms) {
    clearTimeout(this.#timer);
    if (!this.#isClosed) this.#timer = setTimeout(() => this.#refresh(), ms);
  }

  // One at a time, so that no response can overtake another.
  async #refresh() {
    clearTimeout(this.#timer);
    this.#isRefreshing = true;
    this.#staleSince = undefined;
    try {
      if (this.#doubts) await this.#describe();
      if (this.#member?.since !== undefined) await this.#fetch();
      this.#failures = 0;
    } catch (error) {
      this.#isCurrent = false;
      this.#report("CHANNEL_ERROR", error);
      if (error?.isRefusal) this.unsubscribe();
      else this.#refreshIn(backoff(this.#failures++));
    }
    this.#isRefreshing = false;
    this.#changesMeanwhile = undefined;
    if (this.#staleSince !== undefined) this.#refreshSoon();
  }

  async #describe() {
    const doubts = this.#doubts;
    const path = `/realtime/v1/describe/${encodeURIComponent(this.#table)}?${this.#query}`;
    const recipe = await this.#get(path);
    this.#doubts -= doubts;
    if (this.#isClosed || JSON.stringify(recipe) === JSON.stringify(this.#recipe)) return;
    this.#leave();
    this.#recipe = recipe;
    this.#rows = undefined;
    this.#isCurrent = false;
    const member = this.#connection.join({
      subs: recipe.subs,
      onEvent: (event, data) => this.#onEvent(event, data),
      onStatus: (status, error) => member === this.#member && this.#onStreamStatus(status, error),
    });
    this.#member = member;
  }

  async #fetch() {
    const { schema, table, patch } = this.#recipe;
    const path = `/rest/v1/${encodeURIComponent(table)}?${this.#query}`;
    this.#changesMeanwhile = [];
    const rows = await this.#get(path, { "Accept-Profile": schema });
    this.#rows = patch && RowSet.of(rows, patch);
    for (const change of this.#changesMeanwhile) this.#apply(change);
    this.#publish(this.#rows?.sorted() ?? rows);
    this.#isCurrent = true;
    if (this.#member?.status === "SUBSCRIBED") this.#report("SUBSCRIBED");
  }

  #onStreamStatus(status, error) {
    if (status === "CLOSED") this.unsubscribe();
    else if (status !== "SUBSCRIBED" || this.#isCurrent) this.#report(status, error);
    else if (this.#isRefreshing) this.#refreshSoon();
    else this.#refreshIn(0);
  }

  #onEvent(event, data) {
    if (event === "reset") {
      this.#doubts++; // The table may have another shape now.
      this.#refreshSoon();
      return;
    }
    this.#changesMeanwhile?.push(data);
    if (this.#rows || !this.#changesMeanwhile) this.#apply(data);
    if (!this.#rows || this.#isPublishing) return;
    // Once for all the changes that arrived together.
    this.#isPublishing = true;
    queueMicrotask(() => {
      this.#isPublishing = false;
      if (this.#rows) this.#publish(this.#rows.sorted());
    });
  }

  #apply(change) {
    if (!this.#rows?.apply(change)) this.#refreshSoon();
  }

  #publish(rows) {
    if (!this.#isClosed) call(this.#callback, rows);
  }

  #report(status, error) {
    if (this.#isClosed || (!error && status === this.#status)) return;
    this.#status = status;
    call(this.#onStatus, status, error);
  }

  #leave() {
    const member = this.#member;
    this.#member = undefined;
    this.#connection.leave(member);
  }
}

// A query's rows, in the order that PostgreSQL would give them.
class RowSet {
  #key;
  #order;
  #entries = new Map();

  // Undefined if one of the rows cannot be put in order here.
  static of(rows, { key, order }) {
    const set = new RowSet();
    set.#key = key;
    set.#order = order;
    return rows.every((row) => set.apply({ new: row })) ? set : undefined;
  }

  // Returns whether it could.
  apply({ type, old, new: row }) {
    const ranks = row && this.#order.map((term) => rank(row[term.column], term.kind));
    if (ranks?.includes(undefined)) return false;
    const [oldKey, newKey] = [old, row].map((version) => version && this.#keyOf(version));
    if (type === "TRUNCATE") this.#entries.clear();
    if (old && oldKey !== newKey) this.#entries.delete(oldKey);
    if (row) this.#entries.set(newKey, { row, ranks });
    return true;
  }

  sorted() {
    const entries = [...this.#entries.values()];
    return entries.sort((a, b) => this.#compare(a.ranks, b.ranks)).map(({ row }) => row);
  }

  #keyOf(row) {
    return JSON.stringify(this.#key.map((column) => row[column]));
  }

  #compare(left, right) {
    const at = left.findIndex((value, n) => value !== right[n]);
    if (at < 0) return 0;
    const [a, b, { descending, nullsFirst }] = [left[at], right[at], this.#order[at]];
    if (a === null || b === null) return (a === null) === nullsFirst ? -1 : 1;
    return a < b === descending ? 1 : -1;
  }
}

const INSTANT = /^(\d{4}-\d\d-\d\d)(?:T([\d:]{8})(?:\.(\d+))?([+-]\d\d:\d\d)?)?$/;

// A value that < orders as PostgreSQL does. Undefined for NaN, infinity, a year BC and the like.
function rank(value, kind) {
  if (value === null || kind === "plain") return value;
  if (kind === "integer") return /^-?\d+$/.test(value) ? BigInt(value) : undefined;
  if (kind === "float") return typeof value === "number" ? value : undefined;
  const [, day, time = "00:00:00", fraction = "", zone = "Z"] = INSTANT.exec(value) ?? [];
  if (!day) return undefined;
  // A Date has only milliseconds.
  return BigInt(Date.parse(`${day}T${time}${zone}`)) * 1000n + BigInt(fraction.padEnd(6, "0"));
}

// ---- Small tools

const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

// An integer that a Number would round becomes a string, so that two keys never become one.
function parseJson(text) {
  const keepExact = (token) =>
    /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token)) ? `"${token}"` : token;
  return JSON.parse(/\d{16}/.test(text) ? text.replace(STRING_OR_NUMBER, keepExact) : text);
}

async function errorFrom(response) {
  const body = await response.json().catch(() => null); // A proxy's answer is not JSON.
  return new HeadwaterError(response.status, body ?? {});
}

// The jitter keeps clients from all coming back at once.
function backoff(failures) {
  return Math.min(FIRST_RETRY_MS * 2 ** failures, LONGEST_RETRY_MS) * (0.5 + Math.random());
}

// Resolves to false if it was cut short.
async function sleep(ms, signal) {
  let timer;
  const elapsed = new Promise((resolve) => (timer = setTimeout(resolve, ms)));
  await unlessAborted(elapsed, signal).catch(() => clearTimeout(timer));
  return !signal.aborted;
}

function unlessAborted(promise, signal) {
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal.reason);
    if (signal.aborted) abort();
    signal.addEventListener("abort", abort);
    Promise.resolve(promise)
      .then(resolve, reject)
      .finally(() => signal.removeEventListener("abort", abort));
  });
}

// A callback's exception is reported as uncaught, and costs the other callbacks nothing.
function call(callback, ...args) {
  try {
    callback(...args);
  } catch (error) {
    setTimeout(() => {
      throw error;
    });
  }
}

// With no status callback, a refusal would look like a quiet stream.
function logRefusal(_status, error) {
  if (error?.isRefusal) console.error(error, error.hint ?? "");
}
