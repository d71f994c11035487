// Asks for the fleet each second, and shows the model that the address names.

import { drawElo, drawLosses } from "./curves.js";
import { POLLING, ask, capital, fill, find, keepToken, make, whyRefused } from "./page.js";
import { drawResults, drawVerdict, drawVersions, drawWorkers } from "./panels.js";
import { offerTable } from "./table.js";
import { drawTraffic, noteTraffic } from "./traffic.js";

const POLL_MS = 1000;
let fleet = null;

function showBlank(title, ...words) {
  find("main").hidden = true;
  find("#blank").hidden = false;
  fill("#blank-title", title);
  fill("#blank-text", ...words);
}

function showLink(state, outage) {
  find("#link").dataset.state = document.body.dataset.link = state;
  fill("#link", capital(state));
  fill("#outage", outage);
  find("#login").hidden = state !== "locked";
}

function tab(model, chosen) {
  const link = make(model.problems.length ? "a.troubled" : "a", model.name);
  link.href = `#${model.name}`;
  if (model.problems.length) link.title = "It has problems";
  if (model === chosen) link.ariaCurrent = "page";
  return link;
}

function draw() {
  const models = fleet?.models ?? [];
  const named = models.find(({ name }) => `#${name}` === location.hash);
  const model = named ?? models.find(({ game }) => game) ?? models[0];
  const tabbing = find("#models").contains(document.activeElement);
  const focused = document.activeElement.hash;
  fill("#models", ...models.map((each) => tab(each, model)));
  if (tabbing) [...find("#models").children].find(({ hash }) => hash === focused)?.focus();
  if (!fleet) return;
  if (!model) {
    return showBlank("No models yet", "Start one with ", make("code", fleet.start));
  }
  document.title = `${model.name} · plyfleet`;
  find("#blank").hidden = true;
  find("main").hidden = false;
  drawVerdict(model, fleet.measured);
  drawTraffic(model, fleet.measured);
  drawElo(model);
  drawLosses(model);
  drawResults(model);
  drawWorkers(model, fleet.measured);
  drawVersions(model, fleet.time);
  offerTable(model);
}

function showFailure(error) {
  if (error.status === 401) {
    fleet = null;
    draw();
    showLink("locked");
    showBlank("Token", whyRefused());
    find("#token").focus();
  } else if (fleet?.models.length) {
    const since = new Date(1000 * fleet.time).toLocaleTimeString();
    showLink("offline", `${capital(error.message)}. These figures are from ${since}; trying again.`);
  } else {
    showLink("offline");
    showBlank("The fleet cannot be reached", `${capital(error.message)}. Trying again.`);
  }
}

async function poll() {
  if (document.hidden) return document.addEventListener("visibilitychange", poll, { once: true });
  try {
    fleet = await ask("/dashboard/fleet", undefined, POLLING);
  } catch (error) {
    if (error.status !== 401) setTimeout(poll, POLL_MS);
    return showFailure(error);
  }
  setTimeout(poll, POLL_MS);
  showLink("live");
  noteTraffic(fleet);
  draw();
}

find("#login").onsubmit = (event) => {
  event.preventDefault();
  keepToken(find("#token").value);
  event.target.reset();
  showLink("connecting");
  poll();
};
addEventListener("hashchange", draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
poll();
