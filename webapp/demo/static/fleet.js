// Moves the vessels on the map, and searches around a point.

import { call, element, list, live } from "./page.js";

const map = document.getElementById("map");
const form = document.getElementById("search");
const markers = new Map();
let point = new URLSearchParams(new FormData(form));

const showNearby = list("nearby", ({ name, km }) =>
  element("li", {}, element("span", {}, name), element("b", {}, `${km.toLocaleString()} km`)),
);

function place(marker, longitude, latitude) {
  marker.style.translate = `${longitude}px ${-latitude}px`;
}

function showVessels(vessels) {
  for (const [id, marker] of markers) {
    if (vessels.some((vessel) => vessel.id === id)) continue;
    marker.remove();
    markers.delete(id);
  }
  for (const { id, name, longitude, latitude } of vessels) {
    if (!markers.has(id)) {
      const marker = document.getElementById("vessel").cloneNode(true);
      marker.removeAttribute("id");
      markers.set(id, document.getElementById("vessels").appendChild(marker));
    }
    markers.get(id).querySelector("text").textContent = name;
    place(markers.get(id), longitude, latitude);
  }
}

async function search() {
  const asked = point;
  const { port, vessels } = await call(`${form.action}?${asked}`);
  if (asked !== point) return;
  place(document.getElementById("pin"), asked.get("longitude"), asked.get("latitude"));
  document.getElementById("port").textContent = port
    ? `The nearest port is ${port.name}, ${port.km.toLocaleString()} km away.`
    : "There are no ports.";
  showNearby(vessels);
}

async function refresh() {
  const alert = form.querySelector("[role=alert]");
  try {
    await call("/demo/fleet/simulate", new FormData());
    await search();
    alert.textContent = "";
  } catch (error) {
    alert.textContent = error.message;
  }
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  point = new URLSearchParams(new FormData(form));
  refresh();
});

map.addEventListener("click", ({ clientX, clientY }) => {
  const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(map.getScreenCTM().inverse());
  form.longitude.value = x.toFixed(1);
  form.latitude.value = (-y).toFixed(1);
  form.requestSubmit();
});

live("vessels", "select=id,name,longitude,latitude&longitude=not.is.null&order=id", showVessels);
refresh();
setInterval(() => document.hidden || refresh(), 2000);
