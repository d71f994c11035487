// Draws the gateway's OpenAPI document. Whatever comes from the fleet is set as text, never as HTML.

import { call, copyOf, find, hasToken, keepToken, urlOf, whyRefused } from "./page.js";

const LONGEST_RESULT = 20000;
const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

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
    return String(error);
  }
}

function drawOperation({ path, method, summary, parameters = [] }, sample) {
  const details = copyOf("#operation");
  const [form, result] = [find("form", details), find(".result", details)];
  const fields = form.elements;
  const example = (_, name) => parameters.find((p) => p.name === name).schema.examples[0] ?? name;
  const body = () => (method === "GET" ? undefined : fields.body.value);
  const show = (text) => Object.assign(result, { textContent: text, hidden: false });

  find("code", details).textContent = `${method} ${path}`;
  find("span", details).textContent = summary;
  fields.path.value = path.replace(/\{(\w+)\}/g, example);
  fields.body.value = JSON.stringify(sample ?? {});
  fields.body.hidden = method === "GET";
  fields.curl.onclick = () => show(curl(fields.path.value, body()));
  form.onsubmit = async (event) => {
    event.preventDefault();
    show("Sending …");
    show(await send(method, fields.path.value, body()));
  };
  return details;
}

function drawSection(title, description, operations) {
  const section = copyOf("#model");
  find("h2", section).textContent = title;
  find("pre", section).textContent = description;
  section.append(...operations);
  return section;
}

function draw(api) {
  const operations = Object.entries(api.paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, rest]) => ({ path, method: method.toUpperCase(), ...rest })),
  );
  const samples = (operation) => operation.requestBody?.content["application/json"].examples ?? {};
  const models = api.tags.map(({ name, description }) => {
    const own = operations.filter((o) => o.tags?.includes(name) || Object.hasOwn(samples(o), name));
    const drawn = own.map((o) => drawOperation(o, samples(o)[name]?.value));
    if (drawn.length) drawn[0].open = true;
    return drawSection(name, description, drawn);
  });
  const others = operations.filter((o) => !o.tags && !Object.keys(samples(o)).length);
  const rest = drawSection("Other routes", "", others.map((o) => drawOperation(o)));
  find("main").replaceChildren(...models, rest);
  return models.length ? "" : "The fleet has no models yet.";
}

async function load() {
  try {
    const response = await call("GET", "/openapi.json");
    const api = await response.json();
    find("#login").hidden = response.status !== 401;
    if (response.status !== 401) return response.ok ? draw(api) : api.error;
    return whyRefused();
  } catch (error) {
    return String(error);
  }
}

find("#login").onsubmit = async (event) => {
  event.preventDefault();
  keepToken(find("#token").value);
  find("#notice").textContent = await load();
};
find("#notice").textContent = await load();
