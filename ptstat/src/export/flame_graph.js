// Zoom and search. Names are only ever read and written as text.
"use strict";
const byId = (id) => document.getElementById(id);
const leastLabelled = Number(byId("frames").dataset.leastLabelled);
const hint = `${byId("details").textContent} Click to zoom, / to search, Esc to reset.`;

// In the order of the file: a frame comes before its callees, and those from left to right.
const frames = Array.from(byId("frames").children, (element) => {
  const [row, start, weight] = element.dataset.at.split(" ").map(Number);
  const [name, amount] = element.firstChild.textContent.split("\n");
  const frame = { element, row, start, end: start + weight, name, amount };
  element.onclick = () => zoom(frame);
  element.onmouseenter = () => (byId("details").textContent = `${amount}: ${name}`);
  element.onmouseleave = () => (byId("details").textContent = hint);
  return frame;
});
const all = frames[0];

function zoom(focus) {
  const scale = 100 / Math.max(focus.end - focus.start, 1);
  for (const { element, row, start, end } of frames) {
    const width = (Math.min(end, focus.end) - Math.max(start, focus.start)) * scale;
    element.classList.toggle("hidden", width <= 0);
    element.classList.toggle("caller", row < focus.row);
    element.classList.toggle("narrow", width < leastLabelled);
    if (width > 0) {
      element.setAttribute("x", `${Math.max(start - focus.start, 0) * scale}%`);
      element.setAttribute("width", `${width}%`);
    }
  }
  byId("reset").classList.toggle("hidden", focus === all);
}

function search(text) {
  let matched = 0;
  let countedUpTo = 0; // a match that stands on another is not counted again
  for (const { element, row, start, end, name } of frames) {
    const matches = text !== "" && row > 0 && name.toLowerCase().includes(text.toLowerCase());
    element.classList.toggle("match", matches);
    if (matches && start >= countedUpTo) {
      matched += end - start;
      countedUpTo = end;
    }
  }
  const share = ((100 * matched) / Math.max(all.end, 1)).toFixed(2);
  byId("search").textContent = text === "" ? "Search" : `Search: ${text} (${share}%)`;
}

function askAndSearch() {
  const text = prompt("Highlight the functions whose name contains:");
  if (text !== null) search(text);
}

byId("reset").onclick = () => zoom(all);
byId("search").onclick = askAndSearch;
window.onkeydown = (event) => {
  if (event.key === "/") {
    event.preventDefault();
    askAndSearch();
  } else if (event.key === "Escape") {
    search("");
    zoom(all);
  }
};

// As a page of its own, it fills the window and starts at the outermost frames.
const picture = byId("frames").ownerSVGElement;
picture.removeAttribute("viewBox");
picture.setAttribute("width", "100%");
byId("search").classList.remove("hidden");
byId("details").textContent = hint;
window.onload = () => byId("details").scrollIntoView();
