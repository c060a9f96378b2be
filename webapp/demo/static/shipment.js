// One shipment's documents and conversation, kept the same as the database's rows.

import { element, list, live } from "./page.js";

const ofShipment = `shipment_id=eq.${document.getElementById("shipment").dataset.id}`;
const time = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

function checkLine({ passed, detail }) {
  return element("p", { className: passed ? "verified" : "rejected" }, passed ? "✓ " : "✗ ", detail);
}

function nodeRow({ field, value, checks }) {
  return element(
    "tr",
    {},
    element("th", { scope: "row" }, field),
    element("td", {}, value),
    element("td", {}, ...checks.map(checkLine)),
  );
}

function documentRow({ name, status, nodes }) {
  return element(
    "li",
    {},
    element("span", { className: "name" }, name),
    element("span", { className: `status ${status}` }, status),
    nodes.length ? element("table", {}, ...nodes.map(nodeRow)) : "",
  );
}

function messageRow({ body, sent_at, author }) {
  const byline = `${author.name} · ${time.format(new Date(sent_at))}`;
  return element(
    "li",
    {},
    element("p", { className: "quiet small" }, byline),
    element("p", { className: "body" }, body),
  );
}

live(
  "documents",
  `${ofShipment}&select=id,name,status,nodes(field,value,checks(passed,detail))` +
    "&order=id&nodes.order=id&nodes.checks.order=id",
  list("documents", documentRow),
);

const showMessages = list("messages", messageRow);
live(
  "messages",
  `${ofShipment}&select=id,body,sent_at,author:users(name)&order=id.desc&limit=200`,
  (latest) => {
    showMessages(latest.toReversed());
    const conversation = document.getElementById("messages");
    conversation.scrollTop = conversation.scrollHeight;
  },
);

for (const statement of document.querySelectorAll(".statement")) {
  const button = statement.querySelector("button");
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(statement.querySelector("code").textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
}
