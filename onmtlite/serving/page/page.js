// Whatever a user or a model wrote enters the page only through `element` and `textContent`, as text.
const LINES_AT_ONCE = 50;
const MOST_LINES = 2000;
const MOST_CELLS = 100000;

const [form, model, nBest, text, file, status, error, results] =
  ["form", "model", "n-best", "text", "file", "status", "error", "results"].map(id => document.getElementById(id));
const token = new URLSearchParams(location.search).get("token");
const models = new Map();
let current = new AbortController();

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function ask(route, query = {}, options = {}) {
  const address = `.${document.body.dataset.root}/${route}?${new URLSearchParams(token ? {...query, token} : query)}`;
  const reply = await fetch(address, options);
  const content = await reply.json();
  if (!reply.ok) throw new Error(content.error);
  return content;
}

function reporting(action) {
  return async event => {
    error.textContent = "";
    try {
      await action(event);
    } catch (problem) {
      if (problem.name === "AbortError") return;
      status.textContent = "";
      error.textContent = problem.message;
    }
  };
}

async function listModels() {
  for (const about of await ask("models")) {
    models.set(`${about.model_id}`, about);
    if (![...model.options].some(option => option.value === `${about.model_id}`)) {
      model.append(element("option", {value: about.model_id}, `${about.model_id}: ${about.models.join(" + ")}`));
    }
  }
}

// Only a loaded model says what it reads.
async function readsText() {
  const id = model.value;
  if (!models.get(id)?.data_type) {
    status.textContent = "Loading the model…";
    await ask(`load_model/${id}`);
    await listModels();
    status.textContent = "";
  }
  const kind = models.get(id).data_type;
  const name = {text: "Or choose or drop a text file", img: "Choose or drop an image", audio: "Choose or drop a recording"};
  document.getElementById("file-label").textContent = name[kind];
  document.getElementById("text-label").hidden = document.getElementById("hint").hidden = kind !== "text";
  return kind === "text";
}

// A job's inputs are lines, or one file. Gives each input's answers, best first.
async function translate(job, inputs, extra = {}) {
  const query = {n_best: job.nBest, ...extra};
  let route = "translate", body = JSON.stringify(inputs.map(src => ({id: job.id, src})));
  if (inputs[0] instanceof File) {
    [route, body, query.id] = ["translate_file", new FormData(), job.id];
    body.append("file", inputs[0]);
  }
  const ranks = await ask(route, query, {method: "POST", body, signal: job.signal});
  return inputs.map((_, place) => ranks.map(rank => rank[place]));
}

async function run() {
  current.abort();
  current = new AbortController();
  const job = {id: Number(model.value), nBest: nBest.value, signal: current.signal};
  const isText = await readsText();
  job.attends = models.get(`${job.id}`).has_attention;
  const inputs = isText ? text.value.split("\n").filter(line => line.trim()) : [...file.files];
  if (!inputs.length) throw new Error(isText ? "Type some text first." : "Choose a file first.");
  if (inputs.length > MOST_LINES) throw new Error(`This page takes ${MOST_LINES} lines; use onmtlite translate for more.`);
  results.replaceChildren();
  for (let start = 0; start < inputs.length; start += LINES_AT_ONCE) {
    status.textContent = `Translating ${start + 1} of ${inputs.length}…`;
    const part = inputs.slice(start, start + LINES_AT_ONCE);
    const answers = await translate(job, part);
    results.append(...part.map((input, place) => resultOf(job, input, answers[place])));
  }
  status.textContent = job.attends ? "Done. Choose an output to see its attention." : "Done.";
  results.querySelector("button")?.click();
}

function resultOf(job, input, answers) {
  const list = element("ol");
  const section = element("section", {}, element("h2", {dir: "auto"}, answers[0].src), list);
  if (input instanceof File && input.type.startsWith("image/")) {
    const src = URL.createObjectURL(input);
    list.before(element("img", {src, alt: input.name, onload: () => URL.revokeObjectURL(src)}));
  }
  const buttons = answers.map(() => element("button", {type: "button", ariaPressed: "false", disabled: !job.attends}));
  const show = (answer, rank) => {
    buttons[rank].hidden = answer.pred_score === null;
    buttons[rank].replaceChildren(
      element("span", {className: "output", dir: "auto"}, answer.tgt || "(empty)"),
      element("span", {className: "score", title: "Score"}, answer.pred_score?.toFixed(3)),
    );
  };
  answers.forEach(show);
  buttons.forEach((button, rank) => {
    button.onclick = reporting(async () => {
      for (const each of results.querySelectorAll("[aria-pressed=true]")) each.ariaPressed = "false";
      button.ariaPressed = "true";
      document.getElementById("attention")?.remove();
      const [attended] = await translate(job, [input], {attention: true});
      if (button.ariaPressed !== "true") return;
      document.getElementById("attention")?.remove();
      attended.forEach(show);  // a model that samples gives other outputs each time
      section.append(heatMap(attended[rank]));
    });
    list.append(element("li", {}, button));
  });
  return section;
}

function heatMap({src_tokens: columns, tgt_tokens: rows, attention}) {
  const region = element("div", {id: "attention", tabIndex: 0, role: "region", ariaLabel: "Attention"});
  if (!rows.length || rows.length * attention[0].length > MOST_CELLS) {
    region.append(rows.length ? "The attention is too large to draw." : "An empty output has no attention.");
    return region;
  }
  const table = element("table", {className: columns ? "" : "dense"});
  table.createCaption().textContent = "Attention: output down, source across";
  if (columns) {
    const names = columns.map(name => element("th", {scope: "col"}, element("span", {}, name)));
    table.createTHead().append(element("tr", {}, element("td"), ...names));
  }
  table.createTBody().append(...rows.map((name, row) => {
    const cells = attention[row].map((weight, column) => {
      const title = `${name} ← ${columns?.[column] ?? column + 1}: ${weight.toFixed(2)}`;
      const cell = element("td", {title, ariaLabel: weight.toFixed(2)});
      cell.style.background = `color-mix(in srgb, var(--accent) ${4 + 96 * weight}%, Canvas)`;
      return cell;
    });
    return element("tr", {}, element("th", {scope: "row"}, name), ...cells);
  }));
  region.append(table);
  return region;
}

async function takeFile() {
  const [chosen] = file.files;
  if (!chosen) return;
  if (await readsText()) {
    const bytes = await chosen.arrayBuffer();
    file.value = "";
    try {
      text.value = new TextDecoder("utf-8", {fatal: true}).decode(bytes);
    } catch {
      throw new Error(`${chosen.name} is not UTF-8 text.`);
    }
  }
  await run();
}

form.onsubmit = reporting(event => (event.preventDefault(), run()));
model.onchange = reporting(readsText);
file.onchange = reporting(takeFile);
text.onkeydown = event => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
};
document.ondragover = event => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.add("dropping");
};
document.ondragleave = () => document.body.classList.remove("dropping");
document.ondrop = reporting(async event => {
  document.body.classList.remove("dropping");
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  if (event.dataTransfer.files.length > 1) throw new Error("Drop one file at a time.");
  file.files = event.dataTransfer.files;
  await takeFile();
});
document.getElementById("docs").search = location.search;
reporting(async () => (await listModels(), readsText()))();
