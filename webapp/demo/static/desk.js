// Document counts and the user's tasks. The queries have no filter: the policies are enough.

import { call, element, list, live, notify } from "./page.js";

function taskRow({ id, title, is_done }) {
  const box = element("input", { type: "checkbox", id: `task-${id}`, checked: is_done });
  box.addEventListener("change", () => {
    call(`/demo/tasks/${id}`, new URLSearchParams({ is_done: box.checked })).catch((error) => {
      box.checked = is_done;
      notify(error.message);
    });
  });
  return element("li", {}, element("label", { className: "task" }, box, title));
}

function showCounts(counts) {
  for (const badges of document.querySelectorAll(".badges")) {
    badges.replaceChildren(
      ...counts
        .filter(({ shipment_id }) => String(shipment_id) === badges.dataset.shipmentId)
        .map(({ status, count }) =>
          element("span", { className: `status ${status}` }, `${count} ${status}`),
        ),
    );
  }
}

live("documents", "select=shipment_id,status,count()&order=status", showCounts);
live("tasks", "select=id,title,is_done&order=id", list("tasks", taskRow));
