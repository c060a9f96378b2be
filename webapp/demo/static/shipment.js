// Keeps the list of documents the same as the database's rows.

import { createClient } from "/realtime/v1/headwater.js";

const list = document.getElementById("documents");
const rowTemplate = document.getElementById("document-row").content.firstElementChild;
const connection = document.getElementById("connection");

async function fetchToken() {
  const response = await fetch(list.dataset.tokenUrl, { method: "POST" });
  if (!response.ok) throw new Error(`${response.url} answered ${response.status}`);
  return (await response.json()).token;
}

// A row that has not changed keeps its element, so only the others light up.
function elementFor({ id, name, status }) {
  const shown = list.querySelector(`[data-id="${id}"]`);
  const text = (selector) => shown?.querySelector(selector).textContent;
  if (text(".name") === name && text(".status") === status) return shown;

  const row = rowTemplate.cloneNode(true);
  row.dataset.id = id;
  row.querySelector(".name").textContent = name;
  row.querySelector(".status").textContent = status;
  row.querySelector(".status").dataset.status = status;
  row.classList.add("changed");
  return row;
}

function showDocuments(documents) {
  const rows = documents.map(elementFor);
  for (const row of [...list.children]) if (!rows.includes(row)) row.remove();
  rows.forEach((row, n) => {
    if (list.children[n] !== row) list.insertBefore(row, list.children[n] ?? null);
  });
}

function showStatus(status, error) {
  if (error) console.warn(error);
  const label = { SUBSCRIBED: "Live", CLOSED: "Stopped" }[status] ?? "Reconnecting";
  connection.textContent = label;
  connection.dataset.state = label.toLowerCase();
}

createClient(location.origin, { token: fetchToken }).live(
  "demo.documents",
  `shipment_id=eq.${list.dataset.shipmentId}&select=id,name,status&order=id`,
  showDocuments,
  showStatus,
);
