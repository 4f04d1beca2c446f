"use strict";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];

/** What this report remembers between visits. A browser may forbid it. */
const memory = {
  read(name) {
    try {
      return JSON.parse(localStorage.getItem(`${location.pathname} ${name}`));
    } catch {
      return null;
    }
  },
  write(name, value) {
    try {
      localStorage.setItem(`${location.pathname} ${name}`, JSON.stringify(value));
    } catch {}
  },
};

// The theme follows the system until it is switched.
const root = document.documentElement;
root.classList.toggle("dark", memory.read("dark") ?? matchMedia("(prefers-color-scheme: dark)").matches);
document.querySelector(".theme").addEventListener("click", () => memory.write("dark", root.classList.toggle("dark")));

for (const maps of all(".maps")) {
  maps.addEventListener("change", ({ target }) => {
    all("figure", maps).forEach((figure, place) => (figure.hidden = place !== Number(target.value)));
  });
}

// The filter only hides. Leaders, gaps and verdicts stay those among all models.
const filter = document.querySelector(".filter");
const plain = (name) => name.toLowerCase().replace(/[\s_-]+/g, " ").trim();

function applyFilter() {
  const terms = (kind) => filter.elements[kind].value.split(",").map(plain).filter(Boolean);
  const wanted = { organ: terms("organ"), model: terms("model") };
  const fails = (element, kind) => {
    const name = element.dataset[kind];
    if (name === undefined || !wanted[kind].length) return false;
    return !(kind === "organ" && ["overall", ""].includes(name)) && !wanted[kind].some((term) => plain(name).includes(term));
  };
  const isOut = (element) => fails(element, "organ") || fails(element, "model");
  for (const each of all(":is(details, svg, label)[data-organ], g[data-model]")) each.classList.toggle("out", isOut(each));
  for (const table of all("table[data-printed]")) {
    const columns = [...table.rows[0].cells].map(isOut);
    for (const row of table.rows) {
      if (row.rowIndex) row.classList.toggle("out", all("th", row).some(isOut));
      columns.forEach((out, column) => row.cells[column].classList.toggle("out", out));
    }
  }
  all(".panel").forEach(closeUp);
  const notice = document.querySelector(".filtered");
  const used = [...wanted.organ, ...wanted.model];
  notice.hidden = !used.length;
  notice.textContent = `Filtered by: ${used.join(", ")}. Overall, leaders and verdicts are still over all organs and models.`;
}

/** Move a panel's rows together after some were hidden. */
function closeUp(panel) {
  const [top, step] = [panel.dataset.top, panel.dataset.step].map(Number);
  const rows = all("g[data-model]:not(.out)", panel);
  rows.forEach((row, place) => row.setAttribute("transform", `translate(0 ${top + step * (place + 0.5)})`));
  panel.viewBox.baseVal.height = panel.height.baseVal.value = top + step * rows.length + 6;
}

filter.addEventListener("input", applyFilter);
filter.addEventListener("submit", (event) => event.preventDefault());

function download(name, href) {
  Object.assign(document.createElement("a"), { download: name, href }).click();
}

function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).blob();
}

for (const button of all("[data-block] .saves button")) {
  button.addEventListener("click", async () => {
    const { packed } = button.dataset;
    const href = packed ? URL.createObjectURL(await unpack(packed)) : button.closest("[data-block]").querySelector("img").src;
    download(`${button.parentElement.dataset.name}.${button.value}`, href);
  });
}

// For paper, everything is unfolded, and a table that is too wide becomes several.
let folded = [];
addEventListener("beforeprint", () => {
  folded = all("details:not([open])");
  for (const each of folded) each.open = true;
  for (const table of all("table[data-printed]")) {
    const groups = JSON.parse(table.dataset.printed);
    if (groups.length === 1) continue;
    table.classList.add("split");
    for (const columns of groups) {
      const part = table.cloneNode(true);
      part.classList.replace("split", "part");
      for (const row of part.rows) [...row.cells].forEach((cell, column) => columns.includes(column) || cell.remove());
      if (all("td:not(.out)", part).length) table.before(part);
    }
  }
});
addEventListener("afterprint", () => {
  for (const each of folded) each.open = false;
  for (const part of all(".part")) part.remove();
});
