// The parts of the dashboard that are words and tables.

import { interval, rated } from "./curves.js";
import { capital, fill, find, make, number, percent } from "./page.js";

const MODES = {
  auto: "current follows the newest",
  gated: "current moves by winning a match",
  pinned: "current is pinned",
};
const TINTS = ["teal", "amber", "accent", "faint"];

/** The fleet's sentences mark commands with backticks. */
const prose = (text) => capital(text).split("`").map((part, n) => (n % 2 ? make("code", part) : part));
const empty = (text) => make("p.empty", text);
export const isServing = ({ state }) => state === "serving";
export const labelsOf = (model, version) => model.labels.filter(([, n]) => n === version).map(([label]) => label);

/** A sentence whose first words, up to a colon or a semicolon, are its answer. */
function answer(sentence) {
  const [, head, rest] = sentence.match(/^([^:;]*)[:;]? ?(.*)$/s);
  return [make("strong", capital(head)), make("span", ...prose(rest))];
}

export function drawVerdict({ learning, bottleneck, problems, workers }, measured) {
  const serving = workers.some(isServing);
  const unhindered = serving ? "nothing: the fleet keeps up with its clients" : "no worker: none is serving it";
  fill("#learning", ...answer(learning ?? "not in training: no trainer or arena is running"));
  find("#learning").dataset.answer = learning?.split(":")[0] ?? "";
  fill("#bottleneck", ...answer(measured ? (bottleneck ?? unhindered) : "measuring: it takes two heartbeats"));
  fill("#problems", ...problems.map((problem) => make("li", ...prose(problem))));
}

function table(headings, rows) {
  const row = (kind, cells) => make("tr", ...cells.map((cell) => make(kind, ...[cell].flat())));
  return make("table", make("thead", row("th", headings)), make("tbody", ...rows.map((cells) => row("td", cells))));
}

/** A side that is named for a colour has that colour, in the page's shade of it if there is one. */
export const ownColour = (side) => /^[a-z]+$/i.test(side) && CSS.supports("color", side) && `var(--${side.toLowerCase()}, ${side})`;
export const tints = (sides) => sides.map((side, place) => (sides.every(ownColour) ? ownColour(side) : `var(--${TINTS[place % TINTS.length]})`));
export const signed = (outcome) => `${outcome < 0 ? "−" : "+"}${Math.abs(outcome).toFixed(2)}`;

function swatch(background, flexGrow) {
  const element = make("i");
  Object.assign(element.style, { background, flexGrow });
  return element;
}

/** A bar in parts, each [words, share, colour]. */
export function split(title, note, parts) {
  const pieces = parts.map(([, share, tint]) => swatch(tint, share));
  const keys = parts.map(([words, share, tint]) => make("span", swatch(tint), `${words} ${percent(share)}`));
  const heading = make("p", title, make("small", note));
  return make("div.split", heading, make("div.bar", ...pieces), make("div.keys", ...keys));
}

/** A bar for each side's outcome, from -1 to 1. */
export function perSide(title, note, sides, outcomes) {
  const bar = (outcome, tint) => make("div.bar", swatch(tint, Math.max(0, 1 + outcome) / 2), swatch("var(--wash)", Math.max(0, 1 - outcome) / 2));
  const rows = outcomes.flatMap((outcome, place) => [bar(outcome, tints(sides)[place]), make("div.keys", `${sides[place]} ${signed(outcome)}`)]);
  return make("div.split", make("p", title, make("small", note)), ...rows);
}

/** Without `sides`, the counts are one player's wins, draws and losses. */
function results(title, sides, first, draws, second) {
  const [games, [one, other]] = [first + draws + second, tints(sides ?? ["", ""])];
  const parts = [
    [sides ? `${sides[0]} wins` : "wins", first / games, one],
    ["draws", draws / games, "var(--drawn)"],
    [sides ? `${sides[1]} wins` : "losses", second / games, other],
  ];
  return games > 0 && split(title, `${number(games)} games`, parts);
}

export function drawResults(model) {
  const { results: { first, draw, second }, outcomes } = model.rates;
  const newest = rated(model).at(-1);
  const scores = Object.entries(newest?.by_side ?? {});
  const sides = scores.length === 2 ? scores.map(([side]) => side) : null;
  const bars = [
    outcomes.length
      ? perSide("Self-play", `mean outcome of ${number(first + draw + second)} games`, model.sides, outcomes)
      : results("Self-play", model.sides, first, draw, second),
    ...scores.map(([side, { wins, draws, losses }], place) => {
      const counts = sides && place ? [losses, draws, wins] : [wins, draws, losses];
      return results(`Version ${newest.version} as ${side}, in the arena`, sides, ...counts);
    }),
  ].filter(Boolean);
  fill("#results", ...(bars.length ? bars : [empty("No results from self-play or the arena.")]));
}

export function drawWorkers({ workers, roles, rates }, measured) {
  const rows = workers.map(({ id, state, version, runtime }) => {
    const own = measured && rates.workers[id];
    const name = Object.assign(make("span.name", id.replace(/^worker-|-\w+$/g, "")), { title: id });
    return [
      [name, make("small", runtime)],
      make(state === "serving" ? "span.chip" : "span.chip.odd", state === "serving" ? `v${version}` : state),
      own ? number(own.rows) : "–",
      own?.queue_wait ? `${number(1000 * own.queue_wait.p99)} ms` : "–",
      own ? percent(own.busy) : "–",
    ];
  });
  const serving = workers.filter(isServing).length;
  const headings = ["Worker", "Version", "Rows/s", "p99 wait", "Busy"];
  fill("#worker-note", `${serving} serving`);
  fill("#workers", rows.length ? table(headings, rows) : empty("No worker is running."));
  const others = Object.entries(roles).map(([role, words]) => [make("dt", capital(role)), make("dd", words)]);
  fill("#roles", ...others.flat());
}

function age(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= size) ?? [];
  return size ? `${Math.floor(seconds / size)} ${unit} ago` : "just now";
}

export function drawVersions(model, time) {
  const rows = model.versions.map(({ number: version, digest, created, steps }) => {
    const rating = model.ratings.find((each) => each.version === version);
    const labels = labelsOf(model, version).map((label) => make(label === "current" ? "span.chip" : "span.chip.plain", label));
    return [
      [make("b", version), ...labels],
      rating ? [number(Math.round(rating.elo)), make("small", interval(rating))] : "–",
      rating ? number(rating.games) : "–",
      Number.isFinite(steps) ? number(steps) : "–",
      age(time - created),
      make("code", digest.slice(0, 8)),
    ];
  });
  const headings = ["Version", "Elo", "Rated games", "Steps", "Published", "Digest"];
  fill("#version-note", rows.length && `${rows.length} kept; ${MODES[model.mode] ?? model.mode}`);
  fill("#versions", rows.length ? table(headings, rows) : empty("No version is registered."));
}
