// The user's tasks. The query has no filter: the table's policy is what makes them theirs.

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

live("tasks", "select=id,title,is_done&order=id", list("tasks", taskRow));
