// Draws a position and the network's preferences, and turns clicks and keys into moves.

import { fill, find, make, percent } from "./page.js";
import { ownColour } from "./panels.js";

const ARROWS = 5;
const WORTH_SHOWING = 0.02;
const MARKS = { X: "cross", O: "ring" };
const board = find("#squares");
let shown = {};
let lifted = null; // the square of the piece that is about to move

const letterOf = (square) => String.fromCharCode(97 + (square % shown.position.columns));
const rowOf = (square) => Math.floor(square / shown.position.columns);

/** A symbol that is the initial of a side named for a colour is a disc of that colour. */
function piece(symbol, sides) {
  const side = sides.find((name) => name[0]?.toUpperCase() === symbol && ownColour(name));
  if (side) {
    const disc = make("span.piece.disc");
    disc.style.setProperty("--own", ownColour(side));
    return [disc, side];
  }
  if (symbol === "K" && sides.includes("white")) return [make("span.piece.disc.king"), "king"];
  return [symbol in MARKS ? make(`span.piece.${MARKS[symbol]}`) : make("span.piece", symbol), symbol];
}

/** The moves that a click on `square` could mean. One named for a column takes a click anywhere in it. */
function movesAt(square) {
  return shown.position.legal.filter(({ from, to, name }) => from === lifted && (to === square || name === letterOf(square)));
}

function drawSquare(button, square) {
  const { position, hints, play } = shown;
  const { squares, ground, columns, last, legal, sides } = position;
  const [drawn, words] = squares[square] ? piece(squares[square], sides) : [null, "empty"];
  const move = movesAt(square).find(({ to }) => to === square);
  const liked = hints && move?.share >= WORTH_SHOWING;
  const spot = move && make(liked ? "span.spot.liked" : "span.spot", liked && percent(move.share));
  spot?.style.setProperty("--share", liked ? Math.sqrt(move.share) : 0);
  const open = play && (movesAt(square).length || legal.some(({ from }) => from === square));
  const states = { open, lifted: square === lifted, last: last.includes(square) };
  button.className = Object.keys(states).filter((state) => states[state]).join(" ");
  button.dataset.ground = ground[square];
  button.dataset.square = letterOf(square) + (rowOf(square) + 1);
  button.ariaLabel = [button.dataset.square, words, move && "legal move", liked && percent(move.share)].filter(Boolean).join(", ");
  button.ariaPressed = states.lifted || null;
  const row = square % columns === 0 && make("span.row", rowOf(square) + 1);
  const column = square < columns && make("span.column", letterOf(square));
  button.replaceChildren(...[row, column, drawn, spot].filter(Boolean));
}

function arrow({ from, to, share }, best) {
  const { columns } = shown.position;
  const [across, down] = [(to % columns) - (from % columns), rowOf(to) - rowOf(from)];
  const [length, strength] = [Math.hypot(across, down) + 0.15, share / best];
  const [half, head] = [0.03 + 0.045 * strength, 0.22 + 0.14 * strength];
  const side = [[0.42, half], [length - head, half], [length - head, 0.6 * head]];
  const outline = [...side, [length, 0], ...side.toReversed().map(([x, y]) => [x, -y])];
  const shape = document.createElementNS(find("#arrows").namespaceURI, "polygon");
  const turn = (180 / Math.PI) * Math.atan2(down, across);
  shape.setAttribute("points", outline.join(" "));
  shape.setAttribute("transform", `translate(${(from % columns) + 0.5} ${rowOf(from) + 0.5}) rotate(${turn})`);
  shape.setAttribute("opacity", 0.3 + 0.55 * strength);
  return shape;
}

function redraw() {
  const { position, hints } = shown;
  const { columns, legal, text } = position;
  const count = position.squares?.length ?? 0;
  board.hidden = !count;
  fill("#rendered", !count && text);
  if (board.children.length !== count) {
    const button = (_, square) => Object.assign(make("button"), { tabIndex: square ? -1 : 0 });
    board.replaceChildren(...Array.from({ length: count }, button));
  }
  board.style.setProperty("--columns", columns);
  [...board.children].forEach(drawSquare);
  const slides = hints && lifted === null ? legal.filter(({ from }) => from !== null).slice(0, ARROWS) : [];
  const worthy = slides.filter(({ share }) => share >= WORTH_SHOWING * slides[0].share);
  find("#arrows").setAttribute("viewBox", `0 0 ${columns} ${count / columns}`);
  fill("#arrows", ...worthy.map((move) => arrow(move, slides[0].share)));
}

/** `play` takes the chosen action, and is false while no move may be made. */
export function drawSquares(position, { hints, play }) {
  shown = { position, hints, play };
  lifted = null;
  redraw();
}

function focus(square) {
  for (const [place, button] of [...board.children].entries()) button.tabIndex = place === square ? 0 : -1;
  board.children[square].focus();
}

const squareOf = (event) => [...board.children].indexOf(event.target.closest("button"));

board.onclick = (event) => {
  const square = squareOf(event);
  if (square < 0 || !shown.play) return;
  focus(square);
  const moves = movesAt(square);
  if (moves.length === 1) return shown.play(moves[0].action);
  if (moves.length) return find("#legal").focus(); // only their names tell them apart
  lifted = square !== lifted && shown.position.legal.some(({ from }) => from === square) ? square : null;
  redraw();
};

board.onkeydown = (event) => {
  const [square, { columns }] = [squareOf(event), shown.position];
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
  if (event.key === "Escape") drawSquares(shown.position, shown);
  if (!step) return;
  event.preventDefault();
  const staysInLine = Math.abs(step) === columns || rowOf(square + step) === rowOf(square);
  if (staysInLine && board.children[square + step]) focus(square + step);
};
