// A position with its story and an opinion of it, whether the visitor plays or watches.

import { capital, fill, find, make, percent } from "./page.js";
import { perSide, split, tints } from "./panels.js";
import { drawSquares } from "./squares.js";

const FAVOURITES = 4;
const NEWS = 4;

/** Each move with what it did. `who` names a side. */
function tell(moves, who) {
  const sentence = ({ side, name, note }) => `${side === null ? "Chance" : capital(who(side))} played ${name}${note ? `: ${note}` : ""}.`;
  return moves.slice(-NEWS).map(sentence).join(" ");
}

function evaluation({ sides, graded, values, version, turn }) {
  const [when, note] = turn === null ? ["Final", ""] : ["Expected", Number.isInteger(version) && `by version ${version}`];
  if (graded || sides.length !== 2) return perSide(`${when} outcome`, note, sides, values);
  const share = (place) => Math.max(0, Math.min(1, (1 + values[place]) / 2));
  return split(`${when} score`, note, sides.map((name, place) => [name, share(place), tints(sides)[place]]));
}

function preferences({ legal, sides, turn, simulations }, chosen) {
  const favourite = ({ action, name, share }) => {
    const bar = make("i");
    bar.style.width = `${100 * share}%`;
    const label = make("b", name, action === chosen && " · played");
    if (action === chosen) label.title = "Self-play adds noise to explore, so it does not always play its favourite";
    return make(action === chosen ? "li.chosen" : "li", label, make("span", bar), percent(share));
  };
  const effort = simulations ? `after ${simulations} simulation${simulations > 1 ? "s" : ""}` : "before search";
  const shown = legal.filter(({ action }, place) => place < FAVOURITES || action === chosen);
  return [make("p", `Preferred for ${sides[turn]}`, make("small", effort)), make("ol", ...shown.map(favourite))];
}

/** The words beneath the board. */
export function say(words, failed = false) {
  fill("#turn", words);
  find("#turn").classList.toggle("failed", failed);
}

/** Without a position, there is no board. The options are `who`, and those of `drawSquares`. */
export function drawPosition(position, options = {}) {
  find("#board").hidden = !position;
  find("#board").classList.toggle("stale", Boolean(options.stale));
  find("#opinion").hidden = !position || !options.hints;
  const played = position?.played ?? [];
  fill("#played", ...played.flatMap(({ name }, n) => [n && " ", make("span", name)]));
  find("#played").scrollTop = find("#played").scrollHeight;
  fill("#news", position && !options.stale && tell(options.news, options.who));
  if (!position) return fill("#counts");
  fill("#evaluation", position.values && evaluation(position));
  fill("#preferences", ...(position.legal.length ? preferences(position, options.chosen) : []));
  drawSquares(position, options);
}
