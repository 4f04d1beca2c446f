const sum = (values) => values.reduce((total, value) => total + value, 0);
const listing = (names) => new Intl.ListFormat("en-GB").format(names);
const brief = (names) => listing(names.length > 6 ? [...names.slice(0, 5), `${names.length - 5} more`] : names);

/** Set an element's text, so that a long name breaks after its underscores. */
function write(element, text) {
  const words = String(text).split(/(?<=_)(?!_)/);
  element.replaceChildren(...words.flatMap((word) => [word, document.createElement("wbr")]));
}

const isDropped = (data, organs, m) => organs.some((o) => data.limits?.dropped[o][m]);

/** If the limits drop an organ's leader, return the best model that is left. Otherwise null. */
function newLeader(data, task, organs, o) {
  const metric = data.metrics[task.metric];
  const merit = (m) => metric.sign * metric.mean[o][m];
  const scored = [...data.models.keys()].filter((m) => metric.mean[o][m] !== null);
  const order = scored.sort((a, b) => merit(b) - merit(a) || (data.models[a] < data.models[b] ? -1 : 1));
  const best = order.find((m) => !isDropped(data, organs, m));
  return best === undefined || best === order[0] ? null : best;
}

/** One row for each model on the ticked organs, best first. The verdicts come from the data. */
function standings(data, task, organs) {
  const metric = data.metrics[task.metric];
  const leaders = new Map(organs.map((o) => [o, newLeader(data, task, organs, o)]));
  const objection = (o, m) => {
    if (leaders.get(o) === null || metric.mean[o][m] === null) return metric.objection[o][m];
    return data.limits.beats[task.metric]?.[o][leaders.get(o)].includes(m) ? "behind" : "";
  };
  const rows = data.models.map((name, m) => {
    const dropped = isDropped(data, organs, m);
    const means = organs.map((o) => metric.mean[o][m]);
    const value = task.id === "surgery" ? Math.max(...means) : sum(means) / means.length;
    const missed = organs.map((o) => metric.missed[o][m]);
    const objections = new Map();
    for (const o of organs) {
      const why = dropped ? data.limits.dropped[o][m] : data.test && objection(o, m);
      if (why) objections.set(why, [...(objections.get(why) ?? []), data.organs[o]]);
    }
    return {
      name,
      dropped,
      value: means.includes(null) ? null : value,
      missed: missed.includes(null) ? "–" : sum(missed),
      objections: [...objections].map(([why, names]) => `${why}: ${brief(names)}`).join("; "),
      cost: data.cost?.values[m],
    };
  });
  const place = (row) => (row.value === null ? Number.MAX_VALUE : -metric.sign * row.value);
  return rows.sort((a, b) => a.dropped - b.dropped || place(a) - place(b));
}

function advice(data, task, organs, rows) {
  const dropped = rows.filter((row) => row.dropped).map((row) => row.name);
  if (dropped.length === rows.length) return "No shortlist: no model passes the limits on every ticked organ.";
  const ranking = compare(data, task, organs, rows.filter((row) => !row.dropped));
  return dropped.length ? `${ranking} Dropped by the limits: ${brief(dropped)}.` : ranking;
}

function compare(data, task, organs, rows) {
  const metric = data.metrics[task.metric];
  const named = (test) => organs.filter(test).map((o) => data.organs[o]);
  const lacking = named((o) => metric.mean[o].every((mean) => mean === null));
  if (lacking.length) {
    return `No shortlist: no model has ${metric.label} scores for ${brief(lacking)}. Untick that, or choose another task.`;
  }
  const scored = rows.filter((row) => row.value !== null);
  if (!scored.length) return `No shortlist: no model has ${metric.label} scores for every ticked organ.`;
  if (!data.test) {
    const best = scored.filter((row) => Math.abs(row.value - scored[0].value) < 1e-12).map((row) => row.name);
    return `Best ${metric.label} on these organs: ${listing(best)}. These scores are not tested, so this is no verdict.`;
  }
  const shortlist = rows.filter((row) => !row.objections);
  if (!shortlist.length) {
    return "No shortlist: every model falls short on a ticked organ. Weigh the organs, or use a model for each.";
  }
  const sentences = [`Shortlist: ${listing(shortlist.map((row) => row.name))}.`];
  // A margin was tested against the leader of all models, so it says nothing once that is dropped.
  const isKept = (o) => newLeader(data, task, organs, o) === null;
  const withMargin = named((o) => isKept(o) && metric.margin[o]);
  const without = named((o) => isKept(o) && !metric.margin[o]);
  const replaced = named((o) => !isKept(o));
  const several = shortlist.length > 1;
  if (withMargin.length) {
    sentences.push(`On ${brief(withMargin)}, ${several ? "each" : "it"} leads on ${metric.label} or is shown to be within the margin.`);
  }
  for (const [names, best] of [[without, `${metric.label} leader`], [replaced, "best model that passes"]]) {
    const caveat = several ? ", which does not make them equal" : "";
    if (names.length) sentences.push(`On ${brief(names)}, the ${data.test} does not put ${several ? "them" : "it"} behind the ${best}${caveat}.`);
  }
  const few = named((o) => metric.few[o]);
  if (few.length) sentences.push(`There are too few cases to separate any models on ${brief(few)}.`);
  if (task.id === "volumetry" && several) {
    const least = Math.min(...shortlist.map((row) => row.cost));
    const cheapest = shortlist.filter((row) => row.cost === least).map((row) => row.name);
    sentences.push(data.cost ? `Cheapest: ${listing(cheapest)}.` : "To name the cheapest, give every model's cost with --costs.");
  }
  return sentences.join(" ");
}

function fill(table, data, task, rows) {
  const metric = data.metrics[task.metric];
  const title = `${task.id === "surgery" ? "Worst organ's mean" : "Mean"} ${metric.label}`;
  const columns = [
    ["Model", (row) => row.name, "label"],
    [metric.unit ? `${title} (${metric.unit})` : title, (row) => row.value?.toFixed(metric.digits) ?? "–"],
    ["Missed organs", (row) => row.missed],
    data.cost && [`Cost (${data.cost.unit})`, (row) => row.cost.toLocaleString("en", { maximumSignificantDigits: 3 })],
    (data.test || data.limits) && ["Off the shortlist because", (row) => row.objections || "–", "wide"],
  ].filter(Boolean);
  const add = (line, tag, text, className = "") =>
    write(line.appendChild(Object.assign(document.createElement(tag), { className })), text);
  const head = table.createTHead().insertRow();
  for (const [name, , style] of columns) add(head, "th", name, style);
  const body = table.createTBody();
  for (const row of rows) {
    const line = body.insertRow();
    line.classList.toggle("strong", Boolean(data.test) && !row.objections);
    for (const [, read, style] of columns) add(line, "td", read(row), style);
  }
}

/** A table as CSV, with an apostrophe before any text that starts like a formula. */
function csv(table) {
  const quoted = (cell) => `"${cell.textContent.replace(/^\s*[=+\-@]/, "'$&").replaceAll('"', '""')}"`;
  return [...table.rows].map((row) => `${[...row.cells].map(quoted)}\n`).join("");
}

for (const section of all(".chooser")) {
  const data = JSON.parse(section.querySelector("script").textContent);
  const form = section.querySelector("form");
  const table = section.querySelector("table");
  const boxes = all("[name=organ]", form);
  const update = () => {
    const task = data.tasks.find((each) => each.id === form.elements.task.value);
    const organs = boxes.flatMap((box, o) => (box.checked ? [o] : []));
    const names = organs.map((o) => data.organs[o]);
    const rows = standings(data, task, organs);
    memory.write(section.id, { task: task.id, organs: names });
    table.replaceChildren();
    if (organs.length) fill(table, data, task, rows);
    section.querySelector(".saves").hidden = !organs.length;
    section.querySelector(".chosen").textContent = `${task.label}. Ticked: ${listing(names) || "none"}.`;
    write(section.querySelector(".advice"), organs.length ? advice(data, task, organs, rows) : "Tick at least one organ.");
  };
  form.addEventListener("change", update);
  for (const button of all("button", form)) {
    button.addEventListener("click", () => {
      const ticks = button.value === "all";
      for (const box of boxes) if (!(ticks && box.closest(".out"))) box.checked = ticks;
      update();
    });
  }
  section.querySelector(".saves button").addEventListener("click", () => {
    download("shortlist.csv", URL.createObjectURL(new Blob([csv(table)])));
  });
  const earlier = memory.read(section.id);
  if (data.tasks.some((task) => task.id === earlier?.task && !task.needs)) form.elements.task.value = earlier.task;
  boxes.forEach((box, o) => (box.checked = Boolean(earlier?.organs.includes(data.organs[o]))));
  update();
}
