// What every live page shares: the client, its status, notifications, lists and forms.

import { createClient } from "/realtime/v1/headwater.js";

const csrfToken = document.querySelector("meta[name=csrf-token]").content;

/** Calls one of the app's routes, by POST if there is a body. A refusal throws its message. */
export async function call(url, body) {
  body?.set("csrf_token", csrfToken);
  const options = { method: body ? "POST" : "GET", body, headers: { Accept: "application/json" } };
  const response = await fetch(url, options).catch(() => {
    throw new Error("The server cannot be reached. Try again.");
  });
  if (response.status === 401) location.assign("/demo/sign-in");
  const answer = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(answer.message ?? `The server answered ${response.status}.`);
  return answer;
}

const client = createClient(location.origin, {
  token: async () => (await call("/demo/token", new FormData())).token,
});

/** Strings among the children become text, never markup. */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function notify(text) {
  const note = element("p", {}, text);
  document.getElementById("notifications").append(note);
  setTimeout(() => note.remove(), 15_000);
}

const labels = new Map();

/** A status callback. The page is "Live" only while all of its subscriptions are. */
function statusOf(subscription) {
  labels.set(subscription, "Connecting");
  return (status, error) => {
    if (error?.isRefusal) notify(error.message);
    labels.set(subscription, { SUBSCRIBED: "Live", CLOSED: "Stopped" }[status] ?? "Reconnecting");
    const label = [...labels.values()].find((each) => each !== "Live") ?? "Live";
    const connection = document.getElementById("connection");
    connection.textContent = label;
    connection.dataset.state = label.toLowerCase();
  };
}

export function live(table, query, render) {
  client.live(`demo.${table}`, query, render, statusOf(table));
}

/** A renderer for a list. An unchanged row keeps its element, and with it focus and state. */
export function list(id, toElement) {
  const parent = document.getElementById(id);
  let shown = new Map();
  return (rows) => {
    const keys = rows.map((row) => JSON.stringify(row));
    const next = new Map(keys.map((key, n) => [key, shown.get(key) ?? toElement(rows[n])]));
    const focusedId = document.activeElement.id;
    for (const [key, item] of shown) if (!next.has(key)) item.remove();
    [...next.values()].forEach((item, n) => {
      if (parent.children[n] !== item) parent.insertBefore(item, parent.children[n] ?? null);
    });
    if (focusedId) document.getElementById(focusedId)?.focus({ preventScroll: true });
    parent.ariaBusy = "false";
    shown = next;
  };
}

for (const form of document.querySelectorAll("form[data-fetch]")) {
  const alert = form.querySelector("[role=alert]");
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (form.ariaBusy === "true") return;
    form.ariaBusy = "true";
    alert.textContent = "";
    try {
      await call(form.action, new FormData(form));
      form.reset();
    } catch (error) {
      alert.textContent = error.message;
    }
    form.ariaBusy = "false";
  });
}

client
  .channel("uploads")
  .on("message", { topic: "demo:uploads" }, ({ payload }) => {
    notify(`Your upload ${payload.name} was ${payload.status}.`);
  })
  .subscribe(statusOf("uploads"));
