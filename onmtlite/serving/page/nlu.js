// Whatever a user or a model wrote enters the page only through `element` and `textContent`, as text.
const MOST_RESULTS = 20;
const RANKED = 5;

const byId = id => document.getElementById(id);
const [message, token, results, error] = ["message", "token", "results", "error"].map(byId);
token.value = new URLSearchParams(location.search).get("token") ?? "";
const query = () => token.value ? `?${new URLSearchParams({token: token.value})}` : "";
const percent = share => `${(100 * share).toFixed(1)}%`;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function ask(route, options) {
  const reply = await fetch(route + query(), options).catch(() => null);
  if (!reply) throw new Error("The server cannot be reached. Check that it is running, and try again.");
  const content = await reply.json().catch(() => null);
  if (reply.ok && content) return content;
  if (reply.status === 401) {
    byId("token-label").hidden = false;
    token.focus();
    throw new Error(token.value ? "The server does not accept this token." : "This server needs its token.");
  }
  const isOurs = content?.status === "failure";
  throw new Error(isOurs ? content.message : `The server, or a proxy before it, gave no usable answer (HTTP ${reply.status}). Try again.`);
}

const labelOf = entity => [entity.entity, entity.role, entity.group].filter(Boolean).join(" · ");

function highlighted({text, entities}) {
  const characters = [...text], parts = [];  // offsets count code points
  let done = 0;
  for (const entity of entities) {
    if (!(done <= entity.start && entity.start < entity.end)) continue;  // it overlaps, and is only listed
    const covered = characters.slice(entity.start, entity.end).join("");
    parts.push(characters.slice(done, entity.start).join(""), element("mark", {}, covered, element("small", {}, labelOf(entity))));
    done = entity.end;
  }
  return element("p", {className: "message", dir: "auto"}, ...parts, characters.slice(done).join(""));
}

function row(text, confidence) {
  const score = confidence === undefined ? [] : [element("meter", {value: confidence, ariaLabel: "Confidence"}), element("span", {className: "score"}, percent(confidence))];
  return element("li", {className: "ranked"}, element("span", {className: "output"}, text), ...score);
}

function shown(result, model) {
  const ranking = result.intent_ranking?.length ? result.intent_ranking : [result.intent];
  // The fallback's confidence is only its threshold.
  const intents = ranking.slice(0, RANKED).map(({name, confidence}) => row(name ?? "No intent", name && name !== "nlu_fallback" ? confidence : undefined));
  const entities = result.entities.map(entity => row(`${labelOf(entity)} = ${JSON.stringify(entity.value)}`, entity.confidence_entity));
  return element("section", {},
    highlighted(result),
    element("h3", {}, `Intents, by ${model}`), element("ol", {}, ...intents),
    ...entities.length ? [element("h3", {}, "Entities"), element("ol", {}, ...entities)] : [],
    element("details", {}, element("summary", {}, "JSON"), element("pre", {}, JSON.stringify(result, null, 2))));
}

byId("form").addEventListener("submit", async event => {
  event.preventDefault();
  error.textContent = "";
  try {
    const body = JSON.stringify({text: message.value});
    const [result, status] = await Promise.all([ask("model/parse", {method: "POST", body}), ask("status")]);
    results.prepend(shown(result, status.model_file));
    results.children[MOST_RESULTS]?.remove();
    byId("token-label").hidden = true;
    byId("docs").href = `docs${query()}`;
  } catch (problem) {
    error.textContent = problem.message;
  }
});
byId("docs").href = `docs${query()}`;
