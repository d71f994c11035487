// Draws the gateway's OpenAPI document. Whatever comes from the fleet is set as text, never as HTML.

import { POLLING, ask, call, capital, copyOf, fill, find, hasToken, keepToken, urlOf, whyRefused } from "./page.js";

const LONGEST_RESULT = 20000;
const POLL_MS = 2000;
const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
const sections = new Map(); // by title, so that a new document spares what the visitor has typed
let timer = null;

function curl(path, body) {
  const words = ["curl", quoted(urlOf(path))];
  if (hasToken()) words.push('-H "Authorization: Bearer $PLYFLEET_TOKEN"');
  if (body) words.push("-H 'Content-Type: application/json' -d", quoted(body));
  return words.join(" ");
}

async function send(method, path, body) {
  try {
    const response = await call(method, path, body);
    const text = await response.text();
    const cut = text.length > LONGEST_RESULT ? " …" : "";
    return `${response.status} ${response.statusText}\n${text.slice(0, LONGEST_RESULT)}${cut}`;
  } catch (error) {
    return `${capital(error.message)}.`;
  }
}

const samplesOf = (operation) => operation.requestBody?.content["application/json"].examples ?? {};

/** An operation with its sample: that of `model`, or else its only one. */
function requestOf({ path, method, summary, parameters = [], ...operation }, model) {
  const example = (whole, name) => parameters.find((p) => p.name === name).schema.examples[0] ?? whole;
  const sample = model ? samplesOf(operation)[model] : Object.values(samplesOf(operation))[0];
  const body = method === "GET" ? null : (JSON.stringify(sample?.value) ?? "");
  return { route: `${method} ${path}`, summary, method, path: path.replace(/\{(\w+)\}/g, example), body };
}

function drawRequest({ route, summary, method, path, body: sample }) {
  const details = copyOf("#operation");
  const [form, result] = [find("form", details), find(".result", details)];
  const fields = form.elements;
  const body = () => (method === "GET" ? undefined : fields.body.value);
  let presses = 0;
  const show = (text) => Object.assign(result, { textContent: text, hidden: false });

  find("code", details).textContent = route;
  find("span", details).textContent = summary;
  const lacks = path.includes("{") ? "the fleet has no model that it fits" : sample === "" && "no small body fits the model";
  find(".lacking", details).textContent = lacks ? `There is no sample, since ${lacks}.` : "";
  fields.path.value = path;
  Object.assign(fields.body, { value: sample, hidden: sample === null, required: sample !== null });
  fields.curl.onclick = () => {
    presses += 1;
    show(curl(fields.path.value, body()));
  };
  form.onsubmit = async (event) => {
    event.preventDefault();
    const own = (presses += 1);
    show("Sending …");
    const answer = await send(method, fields.path.value, body());
    if (own === presses) show(answer);
  };
  return details;
}

/** Replaces the children unless they are these, since even a move takes the focus from a form. */
function arrange(parent, children) {
  const isSame = children.length === parent.children.length && children.every((child, n) => child === parent.children[n]);
  if (!isSame) parent.replaceChildren(...children);
}

function drawSection(title, description, requests) {
  const isNew = !sections.has(title);
  const { section, forms } = sections.get(title) ?? { section: copyOf("#model"), forms: new Map() };
  const drawn = new Map(requests.map((request) => {
    const key = JSON.stringify(request);
    return [key, forms.get(key) ?? drawRequest(request)];
  }));
  const [heading, signature] = section.children;
  if (isNew) heading.textContent = title;
  if (signature.textContent !== description) signature.textContent = description;
  if (description && !forms.size && drawn.size) [...drawn.values()][0].open = true;
  arrange(section, [heading, signature, ...drawn.values()]);
  sections.set(title, { section, forms: drawn });
  return section;
}

function draw(api) {
  const operations = Object.entries(api.paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, rest]) => ({ path, method: method.toUpperCase(), ...rest })),
  );
  const isGeneral = (o) => o.path.includes("{") || !(o.tags || Object.keys(samplesOf(o)).length);
  const models = api.tags.map(({ name, description }) => {
    const own = operations.filter((o) => !isGeneral(o) && (o.tags?.includes(name) || Object.hasOwn(samplesOf(o), name)));
    return drawSection(name, description, own.map((o) => requestOf(o, name)));
  });
  const rest = drawSection("Other routes", "", operations.filter(isGeneral).map((o) => requestOf(o)));
  arrange(find("main"), [...models, rest]);
  fill("#notice", !models.length && "The fleet has no models yet.");
}

/** Keeps the page in step with the fleet. A large document is asked for less often. */
async function poll() {
  clearTimeout(timer);
  if (document.hidden) return document.addEventListener("visibilitychange", poll, { once: true });
  const began = performance.now();
  const api = await ask("/openapi.json", undefined, POLLING).catch((error) => error);
  find("#login").hidden = api.status !== 401;
  if (api.status === 401) return fill("#notice", whyRefused());
  const failed = api instanceof Error;
  clearTimeout(timer);
  timer = setTimeout(poll, POLL_MS + (failed ? 0 : Math.min(20 * (performance.now() - began), 60000)));
  if (failed) fill("#notice", `${capital(api.message)}. Trying again.`);
  else draw(api);
}

find("#login").onsubmit = (event) => {
  event.preventDefault();
  keepToken(find("#token").value);
  poll();
};
poll();
