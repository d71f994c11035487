// A game against the network. The gateway knows the rules; this only keeps the moves.

import { ask, capital, fill, find, make, percent } from "./page.js";
import { isServing, labelsOf, perSide, signed, split, tints } from "./panels.js";
import { drawSquares } from "./squares.js";

const FAVOURITES = 4;
const NEWS = 3;
let model = null;
let position = null; // as the gateway last gave it
let request = null; // the one whose answer is awaited
let failure = null; // { words, moves }

const side = () => Number(find("#side").value);
const actions = () => position?.played.map(({ action }) => action) ?? [];
const isOwnTurn = () => position?.turn === side();
const mayMove = () => isOwnTurn() && !request;

function offer(selector, choices) {
  const menu = find(selector);
  const chosen = menu.value;
  fill(selector, ...choices.map(([words, value]) => new Option(words, value)));
  const place = Math.max(0, choices.findIndex(([, value]) => String(value) === chosen));
  if (menu.selectedIndex !== place) menu.selectedIndex = place;
}

function offerVersions() {
  const numbers = model.versions.map(({ number }) => number);
  const words = (number) => [number, ...labelsOf(model, number)].join(" · ");
  const choices = numbers.map((number) => [words(number), number]);
  const chosen = find("#version").value;
  if (/^\d+$/.test(chosen) && !numbers.includes(Number(chosen))) choices.push([`${chosen} · pruned`, chosen]);
  offer("#version", [["current", "current"], ...choices]);
}

export function offerBoard(shown) {
  const isNew = ["name", "game", "no_board"].some((key) => shown[key] !== model?.[key]);
  const isBack = !model?.workers.some(isServing) && shown.workers.some(isServing);
  model = shown;
  fill("#game", model.game);
  fill("#no-board", model.no_board && `${capital(model.no_board)}.`);
  find("#table").hidden = Boolean(model.no_board);
  if (isNew) {
    position = request = failure = null;
    fill("#version");
    fill("#side");
  }
  if (isNew || document.activeElement !== find("#version")) offerVersions(); // not under an open menu
  if (isNew && !model.no_board) go([]);
  else if (isBack && failure) go(failure.moves);
}

/** Shows the position after `moves`, and lets the network move for as long as it is its turn. */
async function go(moves, reply = false) {
  const simulations = reply ? Number(find("#simulations").value) : null;
  const own = (request = { moves, simulations, version: find("#version").value });
  failure = null;
  draw();
  const answer = await ask(`/dashboard/board/${model.name}`, own).catch((error) => error);
  if (own !== request) return;
  request = null;
  if (answer instanceof Error) {
    failure = { words: answer.message, moves };
    return draw();
  }
  if (!position) offer("#side", answer.sides.map((name, place) => [name, place]));
  position = answer;
  if (position.turn !== null && !isOwnTurn()) return go(actions(), true);
  draw();
}

const play = (action) => mayMove() && go([...actions(), action]);
const lastOwnMove = () => position?.played.findLastIndex((move) => move.side === side()) ?? -1;

function describeEnd({ values, graded }) {
  const [own, others] = [values[side()], values.filter((_, place) => place !== side())];
  const best = others.length ? Math.max(...others) : 0;
  const verdict = own > best ? "You win." : own < best ? "You lose." : "It is a draw.";
  return graded ? `${others.length ? `${verdict} ` : ""}You score ${signed(own)}.` : verdict;
}

/** What happened since the visitor's last move: the dice, and the other sides' moves. */
function describeNews({ played, sides }) {
  const who = (place) => (place === null ? "Chance" : sides.length > 2 ? capital(sides[place]) : "It");
  return played.slice(lastOwnMove() + 1).slice(-NEWS).map((move) => `${who(move.side)} played ${move.name}. `).join("");
}

function describeTurn() {
  if (failure) return `${capital(failure.words)}.`;
  if (!position) return "Loading the rules…";
  if (position.turn === null) return describeEnd(position);
  return request ? "Thinking…" : `${describeNews(position)}Your move.`;
}

function evaluation({ sides, graded, values, version, turn }) {
  const [when, note] = turn === null ? ["Final", ""] : ["Expected", `by version ${version}`];
  if (graded || sides.length !== 2) return perSide(`${when} outcome`, note, sides, values);
  const share = (place) => Math.max(0, Math.min(1, (1 + values[place]) / 2));
  return split(`${when} score`, note, sides.map((name, place) => [name, share(place), tints(sides)[place]]));
}

function favourite({ name, share }) {
  const bar = make("i");
  bar.style.width = `${100 * share}%`;
  return make("li", make("b", name), make("span", bar), percent(share));
}

function draw() {
  const hints = find("#hints").checked;
  fill("#turn", describeTurn());
  find("#turn").classList.toggle("failed", Boolean(failure));
  find("#retry").hidden = !failure;
  find("#undo").ariaDisabled = lastOwnMove() < 0;
  find("#board").hidden = find("#extras").hidden = !position;
  find("#opinion").hidden = !position || !hints;
  find("#table").ariaBusy = Boolean(request);
  fill("#played", ...(position?.played ?? []).flatMap(({ name }, n) => [n && " ", make("span", name)]));
  find("#played").scrollTop = find("#played").scrollHeight;
  if (!position) return;
  const { legal, sides, turn } = position;
  const favourites = make("ol", ...legal.slice(0, FAVOURITES).map(favourite));
  fill("#evaluation", evaluation(position));
  fill("#preferences", ...(legal.length ? [make("p", `Preferred for ${sides[turn]}`, make("small", "before search")), favourites] : []));
  const byName = (a, b) => a.name.localeCompare(b.name, "en", { numeric: true });
  const choices = (isOwnTurn() ? legal.toSorted(byName) : []).map(({ name, action }) => [name, action]);
  offer("#legal", [["Any move", ""], ...choices]);
  drawSquares(position, { hints, play: mayMove() && play });
}

find("#undo").onclick = () => lastOwnMove() >= 0 && go(actions().slice(0, lastOwnMove()));
find("#restart").onclick = find("#side").onchange = () => go([]);
find("#retry").onclick = find("#version").onchange = () => go(failure?.moves ?? request?.moves ?? actions());
find("#hints").onchange = draw;
find("#typed").onsubmit = (event) => {
  event.preventDefault();
  play(Number(find("#legal").value));
};
