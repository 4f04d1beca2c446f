"use strict";

const sum = (values) => values.reduce((total, value) => total + value, 0);
const listing = (names) => new Intl.ListFormat("en-GB").format(names);

/** One row for each model on the ticked organs, best first. The verdicts come from the data. */
function standings(data, task, organs) {
  const metric = data.metrics[task.metric];
  const rows = data.models.map((name, m) => {
    const means = organs.map((o) => metric.mean[o][m]);
    const value = task.id === "surgery" ? Math.max(...means) : sum(means) / means.length;
    const missed = organs.map((o) => metric.missed[o][m]);
    return {
      name,
      value: means.includes(null) ? null : value,
      missed: missed.includes(null) ? "–" : sum(missed),
      behind: organs.filter((o) => metric.behind[o][m]).map((o) => data.organs[o]),
      cost: data.cost?.values[m],
    };
  });
  const place = (row) => (row.value === null ? Number.MAX_VALUE : metric.sign * row.value);
  return rows.sort((a, b) => place(a) - place(b));
}

function advice(data, task, rows) {
  const scored = rows.filter((row) => row.value !== null);
  const label = data.metrics[task.metric].label;
  if (!scored.length) return `No model has a ${label} score on every ticked organ.`;
  if (!data.tested) {
    const best = scored.filter((row) => row.value === scored[0].value).map((row) => row.name);
    return `Best ${label} on these organs: ${listing(best)}. These scores are not tested, so this is no verdict.`;
  }
  const shortlist = scored.filter((row) => !row.behind.length);
  if (!shortlist.length) {
    return "Every model is behind the leader on a ticked organ. Weigh the organs, or use a model for each.";
  }
  let text = `Shortlist: ${listing(shortlist.map((row) => row.name))}. The test puts `;
  text += shortlist.length > 1
    ? `none of them behind the ${label} leader on a ticked organ, which does not make them equal.`
    : `it behind the ${label} leader on no ticked organ.`;
  if (task.id === "volumetry" && shortlist.length > 1) {
    const least = Math.min(...shortlist.map((row) => row.cost));
    const cheapest = shortlist.filter((row) => row.cost === least).map((row) => row.name);
    text += data.cost ? ` Cheapest: ${listing(cheapest)}.` : " No cost is known for every model.";
  }
  return text;
}

function fill(table, data, task, rows) {
  const metric = data.metrics[task.metric];
  const title = `${task.id === "surgery" ? "Worst organ's mean" : "Mean"} ${metric.label}`;
  const columns = [
    ["Model", (row) => row.name, "label"],
    [metric.unit ? `${title} (${metric.unit})` : title, (row) => row.value?.toFixed(metric.unit ? 2 : 3) ?? "–"],
    ["Missed organs", (row) => row.missed],
    data.cost && [`Cost (${data.cost.unit})`, (row) => row.cost.toLocaleString("en", { maximumSignificantDigits: 3 })],
    data.tested && ["Behind the leader on", (row) => listing(row.behind) || "–", "label wide"],
  ].filter(Boolean);
  const add = (line, tag, textContent, className = "") =>
    line.append(Object.assign(document.createElement(tag), { textContent, className }));
  const head = table.createTHead().insertRow();
  for (const [name, , style] of columns) add(head, "th", name, style);
  const body = table.createTBody();
  for (const row of rows) {
    const line = body.insertRow();
    line.classList.toggle("strong", data.tested && row.value !== null && !row.behind.length);
    for (const [, read, style] of columns) add(line, "td", read(row), style);
  }
}

for (const section of document.querySelectorAll(".chooser")) {
  const data = JSON.parse(section.querySelector("script").textContent);
  const form = section.querySelector("form");
  const table = section.querySelector("table");
  const update = () => {
    const chosen = new FormData(form);
    const task = data.tasks.find((each) => each.id === chosen.get("task"));
    const means = data.metrics[task.metric].mean;
    const organs = chosen.getAll("organ").map(Number).filter((o) => means[o].some((v) => v !== null));
    const rows = standings(data, task, organs);
    table.replaceChildren();
    if (organs.length) fill(table, data, task, rows);
    section.querySelector(".advice").textContent = organs.length
      ? advice(data, task, rows)
      : "Tick at least one organ that has scores.";
  };
  form.addEventListener("change", update);
  for (const button of form.querySelectorAll("button")) {
    button.addEventListener("click", () => {
      for (const box of form.querySelectorAll("[name=organ]")) box.checked = button.value === "all";
      update();
    });
  }
  addEventListener("pageshow", update);
}
