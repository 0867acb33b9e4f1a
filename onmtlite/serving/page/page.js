// Whatever a user or a model wrote enters the page only through `element` and `textContent`, as text.
const LINES_AT_ONCE = 50;  // few enough to show progress
const MOST_LINES = 2000;
const MOST_CELLS = 100000;
const FILE_LABELS = {text: "Or choose or drop a text file or a document", img: "Choose or drop an image", audio: "Choose or drop a recording"};

const byId = id => document.getElementById(id);
const [form, model, nBest, text, file, status, error, results] =
  ["form", "model", "n-best", "text", "file", "status", "error", "results"].map(byId);
let token = new URLSearchParams(location.search).get("token");
let running = new AbortController();
let shown;  // the run whose results are on the page

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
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

// Talking to the server

async function ask(route, query = {}, {isFile, ...options} = {}) {
  const path = route.startsWith("/") ? route : `${document.body.dataset.root}/${route}`;
  const address = `.${path}?${new URLSearchParams(token ? {...query, token} : query)}`;
  const reply = await fetch(address, options).catch(() => null);
  const content = await (isFile && reply?.ok ? reply.blob() : reply?.json())?.catch(() => null);
  options.signal?.throwIfAborted();
  if (!reply) throw new Error("The server cannot be reached. Check that it is running, and try again.");
  if (reply.ok && content) return content;
  if (reply.status === 401) {
    byId("token-form").hidden = false;
    byId("token").focus();
    throw new Error(token ? "The server does not accept this token." : "This server needs its token.");
  }
  const ours = content?.status === "error" ? content.error : content?.error?.message;  // or as OpenAI's
  const message = ours ?? `The server, or a proxy before it, gave no usable answer (HTTP ${reply.status}). Try again.`;
  throw Object.assign(new Error(message), {status: reply.status});
}

const nameOf = about => `${about.model_id}: ${about.name ?? about.models.join(" + ")}`;

// Asked anew for each run, as the server may have been down, or restarted with other models.
async function chosenModel() {
  const wanted = model.value;
  let listed = await ask("models");
  const pick = id => listed.find(about => `${about.model_id}` === id) ?? listed[0];
  if (!pick(wanted).data_type) {  // only a loaded model says what it reads
    status.textContent = "Loading the model…";
    showModels(listed, pick(model.value));
    await ask(`load_model/${pick(wanted).model_id}`);
    listed = await ask("models");
    status.textContent = "";
  }
  showModels(listed, pick(model.value));
  return pick(wanted);
}

function showModels(listed, selected) {
  model.replaceChildren(...listed.map(about => element("option", {value: about.model_id}, nameOf(about))));
  model.value = selected.model_id;
  if (!selected.data_type) return;
  byId("file-label").textContent = FILE_LABELS[selected.data_type];
  byId("text-label").hidden = byId("hint").hidden = selected.data_type !== "text";
  nBest.parentElement.hidden = Boolean(selected.has_timestamps);
}

const jsonOf = (run, item, output) => JSON.stringify({id: run.model.model_id, src: item.input, output});

// Items are lines, or one file. Gives each item's answers, best first; with `output`, that one's attention.
async function translate(run, items, {signal, output}) {
  const query = output ? {attention: true} : {n_best: run.nBest};
  let route = "translate", body = `[${items.map(item => jsonOf(run, item, output))}]`;
  if (items[0].input instanceof File) {
    [route, body] = ["translate_file", new FormData()];
    body.append("file", items[0].input);
    Object.assign(query, {id: run.model.model_id}, output && {output});
  }
  const ranks = await ask(route, query, {method: "POST", body, signal});
  return items.map((_, place) => ranks.map(rank => rank[place]));
}

// A run

// Consecutive items that one request can hold. An item that none can gets a `problem`.
function* partsOf(run, limits) {
  let part = [], bytes = 1;
  for (const item of run.items) {
    const size = 1 + (item.input.size ?? new Blob([jsonOf(run, item)]).size);
    if (1 + size > limits.max_body) item.problem = `larger than the server's ${limits.max_body} bytes.`;
    if (part.length && (part.length === Math.min(LINES_AT_ONCE, limits.max_lines) || bytes + size > limits.max_body)) {
      yield part;
      [part, bytes] = [[], 1];
    }
    part.push(item);
    bytes += size;
  }
  yield part;
}

// Gives each item its `answers`, or the `problem` that the server has with it.
async function answerAll(run, part, signal) {
  const items = part.filter(item => !item.problem);
  if (!items.length) return;
  try {
    (await translate(run, items, {signal})).forEach((answers, place) => items[place].answers = answers);
  } catch (failure) {
    const [, number, problem] = failure.message.match(/^input:(\d+): (.*)/s) ?? [];
    if (number) {
      items[number - 1].problem = problem;
      await answerAll(run, items, signal);
    } else if (failure.status === 413 && items.length > 1) {
      for (const half of [items.splice(0, items.length / 2), items]) await answerAll(run, half, signal);
    } else {
      throw failure;
    }
  }
}

function inputsFor(about) {
  if (about.data_type !== "text") {
    if (!file.files.length) throw new Error("Choose a file first.");
    return [...file.files];
  }
  if (!text.value.trim()) throw new Error("Type some text first.");
  const lines = text.value.replace(/\n$/, "").split("\n");
  if (lines.length > MOST_LINES) throw new Error(`This page takes ${MOST_LINES} lines; use onmtlite translate for more.`);
  return lines;
}

async function translateAll() {
  const [about, limits] = await Promise.all([chosenModel(), ask("limits")]);
  if (about.has_timestamps) return transcribe(about, ...inputsFor(about));
  nBest.max = limits.n_best;
  if (!form.reportValidity()) return;
  const items = inputsFor(about).map((input, place) => ({input, number: place + 1}));
  const run = {model: about, nBest: nBest.value, items};
  running.abort();
  const {signal} = running = new AbortController();
  for (const part of partsOf(run, limits)) {
    const first = part[0].number;
    status.textContent = `Translating ${first} of ${items.length}…`;
    try {
      await answerAll(run, part, signal);
    } catch (failure) {
      if (signal.aborted || shown !== run) throw failure;
      const undone = first < items.length ? `Lines ${first} to ${items.length} were` : `Line ${first} was`;
      const notice = `${undone} not translated.`;
      results.append(element("section", {}, element("p", {className: "problem"}, notice)));
      throw new Error(`${failure.message} ${notice}`);
    }
    if (shown !== run) show(run);  // only now, so that a failure leaves the earlier results
    results.append(...part.map(item => resultOf(run, item)));
  }
  const [failed, ...others] = items.filter(item => item.problem);
  if (failed) {
    const name = failed.input.name ?? `Line ${failed.number}`;
    const more = others.length ? ` Nor were ${others.length} more, which are marked.` : "";
    throw new Error(`${name} was not translated: ${failed.problem}${more}`);
  }
  status.textContent = "Done.";
  if (items.length === 1) results.querySelector("input")?.click();
}

// Whisper takes a recording of any length, and its result is subtitles.
async function transcribe(about, recording) {
  running.abort();
  const {signal} = running = new AbortController(), body = new FormData();
  for (const field of Object.entries({file: recording, model: about.model_id, response_format: "srt"})) body.append(...field);
  status.textContent = `Transcribing ${recording.name}…`;
  const subtitles = await ask("/v1/audio/transcriptions", {}, {method: "POST", body, signal, isFile: true});
  const cues = [...(await subtitles.text()).matchAll(/^(\d+):(\d\d):(\d\d),(\d+) --> .*\n(.*)/gm)];
  const saved = [subtitles, recording.name.replace(/(\.[^.]*)?$/, ".srt")];
  show({model: about, items: cues.map(cue => ({chosen: {tgt: cue[5]}})), saved});
  byId("run-hint").textContent = "Choose a line to hear it. Copy gives the text, and Download the subtitles.";
  const audio = element("audio", {src: URL.createObjectURL(recording), controls: true});
  const lines = cues.map(([, hours, minutes, seconds, fraction, words]) => {
    const radio = element("input", {type: "radio", name: "cue"});
    radio.onclick = reporting(() => {
      audio.currentTime = 3600 * hours + 60 * minutes + Number(`${seconds}.${fraction}`);
      return audio.play();
    });
    const time = element("span", {className: "score"}, `${hours}:${minutes}:${seconds}`);
    return element("li", {}, element("label", {}, radio, element("span", {className: "output", dir: "auto"}, words), time));
  });
  const heard = lines.length ? element("ol", {}, ...lines) : element("p", {}, "No speech was found.");
  results.append(element("section", {}, element("h3", {}, recording.name), audio, heard));
  status.textContent = "Done.";
}

// Results

function show(run) {
  shown = run;
  for (const media of results.querySelectorAll("[src]")) URL.revokeObjectURL(media.src);
  results.replaceChildren();
  byId("run").hidden = false;
  byId("run-title").textContent = `Results of model ${nameOf(run.model)}`;
  const choosing = `Choose an output to ${run.model.has_attention ? "see its attention, and to " : ""}copy or download it.`;
  byId("run-hint").textContent = `A score is the ${run.model.score}; higher is better. ${choosing}`;
}

function resultOf(run, item) {
  const {input, number, answers, problem} = item;
  const source = element("span", {className: "source", dir: "auto"}, input.name ?? (input.trim() ? input : "(blank line)"));
  const section = element("section", {}, element("h3", {}, element("span", {className: "number"}, number), source));
  if (problem) {
    section.append(element("p", {className: "problem"}, `Not translated: ${problem}`));
    return section;
  }
  if (input instanceof File) {
    const src = URL.createObjectURL(input);
    section.append(run.model.data_type === "img" ? element("img", {src, alt: input.name}) : element("audio", {src, controls: true}));
  } else if (!input.trim()) {
    return section;
  }
  const figure = element("figure", {hidden: true});
  item.chosen = answers[0];
  const choices = answers.filter(answer => answer.pred_score !== null).map(answer => {
    const radio = element("input", {type: "radio", name: `line-${number}`, checked: answer === item.chosen});
    radio.onclick = reporting(async () => {
      item.chosen = answer;
      if (run.model.has_attention) await drawAttention(run, item, figure);
    });
    const output = element("span", {className: "output", dir: "auto"}, answer.tgt || "(empty)");
    const score = element("span", {className: "score"}, `score ${answer.pred_score.toFixed(3)}`);
    return element("li", {}, element("label", {}, radio, output, score));
  });
  section.append(element("ol", {}, ...choices), figure);
  return section;
}

// The server reads the output that is shown, as a model that samples would give another if asked again.
async function drawAttention(run, item, figure) {
  const answer = item.chosen, output = answer.tgt.trim();
  const [[attended]] = output ? await translate(run, [item], {output}) : [[]];
  if (item.chosen !== answer) return;
  figure.style.minHeight = `${figure.offsetHeight}px`;  // a shorter map would move the page
  figure.hidden = false;
  figure.replaceChildren(...heatMap(attended ?? {attention: []}));
}

function heatMap({src_tokens: columns, tgt_tokens: rows, attention}) {
  if (!attention.length) return ["An empty output has no attention."];
  if (rows.length * attention[0].length > MOST_CELLS) return ["The attention is too large to draw."];
  const table = element("table", {className: columns ? "" : "dense"});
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
  return [
    element("figcaption", {}, "Attention: output down, source across"),
    element("div", {className: "attention", tabIndex: 0, role: "region", ariaLabel: "Attention"}, table),
  ];
}

// A line for each input line, empty where there is no translation.
const chosenText = () => shown.items.map(item => `${item.chosen?.tgt.replace(/[\r\n]+/g, " ") ?? ""}\n`).join("");

// Events

function save(content, download) {
  const href = URL.createObjectURL(content);
  element("a", {href, download}).click();
  URL.revokeObjectURL(href);
}

async function translateDocument(chosen, about) {
  const body = new FormData();
  body.append("file", chosen);
  file.value = "";
  status.textContent = `Translating ${chosen.name}…`;
  const name = chosen.name.replace(/\.[^.]*$/, ".translated$&");
  save(await ask("translate_document", {id: about.model_id}, {method: "POST", body, isFile: true}), name);
  status.textContent = `Saved ${name}, translated by model ${nameOf(about)}.`;
}

async function takeFile() {
  const [chosen] = file.files;
  if (!chosen) return;
  const [about, {documents}] = await Promise.all([chosenModel(), ask("limits")]);
  if (about.data_type === "text") {
    const suffix = chosen.name.toLowerCase().match(/\.[^.]*$/)?.[0];
    if (suffix !== ".txt" && documents.includes(suffix)) return translateDocument(chosen, about);
    const bytes = await chosen.arrayBuffer();
    file.value = "";
    try {
      text.value = new TextDecoder("utf-8", {fatal: true}).decode(bytes);
    } catch {
      throw new Error(`${chosen.name} is not UTF-8 text.`);
    }
  }
  await translateAll();
}

async function connect() {
  byId("docs").search = token ? new URLSearchParams({token}) : "";
  await chosenModel();
  byId("token-form").hidden = true;
}

form.onsubmit = reporting(event => (event.preventDefault(), translateAll()));
model.onchange = reporting(chosenModel);
file.onchange = reporting(takeFile);
text.onkeydown = event => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
};
byId("token-form").onsubmit = reporting(event => {
  event.preventDefault();
  token = byId("token").value;
  return connect();
});
byId("copy").onclick = reporting(async () => {
  if (!navigator.clipboard) throw new Error("Browsers copy only over HTTPS or from localhost; use Download.");
  await navigator.clipboard.writeText(chosenText());
  status.textContent = "Copied.";
});
byId("download").onclick = () => save(...shown.saved ?? [new Blob([chosenText()], {type: "text/plain"}), "translation.txt"]);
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
reporting(connect)();
