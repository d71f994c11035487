// What the pages share: the token, calls to the gateway, and elements that hold only text.

const TOKEN = "plyfleet-token";
const PATIENCE_MS = 120000;
export const POLLING = { patience: 15000 };

export const find = (selector, root = document) => root.querySelector(selector);
export const copyOf = (id) => find(id).content.firstElementChild.cloneNode(true);
// Relative to this page, so that it works under a proxy's prefix, and never on another host.
export const urlOf = (path) => new URL("./" + path.replace(/^\//, ""), location).href;

export const hasToken = () => Boolean(sessionStorage.getItem(TOKEN));
export const keepToken = (token) => sessionStorage.setItem(TOKEN, token.trim());
// A header holds bytes. The gateway reads them as UTF-8, and no header can hold a control character.
const inBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text.replace(/\p{Cc}/gu, "?")));

export function whyRefused() {
  if (!hasToken()) return "This gateway needs its token.";
  const [odd] = sessionStorage.getItem(TOKEN).match(/[^ -~]/u) ?? [];
  const code = odd?.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
  return `That token is wrong.${odd ? ` It has “${odd}” (U+${code}), which is not ASCII: did that slip in when it was copied?` : ""}`;
}

/** Fails with words for people if no answer comes in time, or `cancel` is signalled. */
export function call(method, path, body, { patience = PATIENCE_MS, cancel } = {}) {
  const headers = { "Content-Type": "application/json" };
  if (hasToken()) headers.Authorization = `Bearer ${inBytes(sessionStorage.getItem(TOKEN))}`;
  const signal = AbortSignal.any([AbortSignal.timeout(patience), cancel].filter(Boolean));
  return fetch(urlOf(path), { method, headers, body, signal }).catch(() => {
    throw new Error("the gateway does not answer");
  });
}

/** The gateway's answer, or an Error with its words and `status`. With `body` it is a POST. */
export async function ask(path, body, options) {
  const response = await call(body ? "POST" : "GET", path, JSON.stringify(body), options);
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  const words = answer?.error ?? `the gateway answered ${response.status}`;
  throw Object.assign(new Error(words), { status: response.status });
}

/** What this tab keeps through a reload. */
export const recall = (name) => JSON.parse(sessionStorage.getItem(`plyfleet ${name}`));
export const remember = (name, value) => sessionStorage.setItem(`plyfleet ${name}`, JSON.stringify(value));

/** `make("span.chip", "text", child)`. A string is always text. */
export function make(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.filter((child) => child || child === 0));
  return element;
}

/** Replaces the children only if they differ, which keeps selections and spares screen readers. */
export function fill(selector, ...children) {
  const target = find(selector);
  const fresh = target.cloneNode();
  fresh.append(...children.filter(Boolean));
  if (!fresh.isEqualNode(target)) target.replaceChildren(...fresh.childNodes);
}

/** Gives a menu these choices, each [words, value], and chooses `wanted` or else the first. */
export function offer(selector, choices, wanted = find(selector).value) {
  const menu = find(selector);
  fill(selector, ...choices.map(([words, value]) => new Option(words, value)));
  const place = Math.max(0, choices.findIndex(([, value]) => String(value) === String(wanted)));
  if (menu.selectedIndex !== place) menu.selectedIndex = place;
}

export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const percent = (share) => (share > 0 && share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`);
export const number = (value) =>
  value.toLocaleString("en", { maximumFractionDigits: Math.abs(value) < 100 ? 1 : 0 });

/** An element of a drawing. */
export function shape(tag, attributes) {
  const element = document.createElementNS(find("svg").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}
