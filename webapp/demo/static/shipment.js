// Keeps the list of documents the same as the database's rows.

import { follow } from "./stream.js";

const list = document.getElementById("documents");
const rowTemplate = document.getElementById("document-row").content.firstElementChild;
const connection = document.getElementById("connection");

function rowWithId(id) {
  return list.querySelector(`[data-id="${id}"]`);
}

function renderRow({ id, name, status }) {
  const row = rowTemplate.cloneNode(true);
  row.dataset.id = id;
  row.querySelector(".name").textContent = name;
  row.querySelector(".status").textContent = status;
  row.querySelector(".status").dataset.status = status;
  return row;
}

function put(values) {
  const row = renderRow(values);
  row.classList.add("changed");
  rowWithId(values.id)?.remove();
  const next = [...list.children].find((other) => Number(other.dataset.id) > values.id);
  list.insertBefore(row, next ?? null);
}

function applyChange(change) {
  if (change.type === "TRUNCATE") list.replaceChildren();
  if (change.old) rowWithId(change.old.id)?.remove();
  if (change.new) put(change.new);
}

async function fetchJson(url, options) {
  const response = await fetch(url, options);
  if (!response.ok) throw new Error(`${url} answered ${response.status}`);
  return response.json();
}

function showConnection(label) {
  connection.textContent = label;
  connection.dataset.state = label.toLowerCase();
}

follow({
  subscription: list.dataset.subscription,
  getToken: async () => (await fetchJson(list.dataset.tokenUrl, { method: "POST" })).token,
  onInterrupted: () => showConnection("Reconnecting"),
  async onEvent(type, data) {
    if (type === "change") applyChange(data);
    if (type === "ready" || type === "reset") {
      // Changes wait in the stream meanwhile, so none falls between these rows and the next event.
      const rows = await fetchJson(list.dataset.rowsUrl);
      list.replaceChildren(...rows.map(renderRow));
      showConnection("Live");
    }
  },
});
