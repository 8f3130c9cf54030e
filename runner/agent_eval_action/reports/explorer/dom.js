// Builds elements. Every string becomes a text node, so an agent's text is never read as HTML.

const TONES = {
  broken: "bad", "newly failing": "bad", worse: "bad", failing: "bad", failed: "bad",
  crashed: "warn", unfinished: "warn", flaky: "warn", "not settled": "warn",
  fixed: "good", better: "good", passing: "good", passed: "good",
};
const STATES = ["failing", "passing"]; // the other outcomes say how a case changed

/** `selector` is a tag with its classes, as in "div.text.code". Children that are false or null are left out. */
function element(selector, ...children) {
  const [name, ...classes] = selector.split(".");
  const made = document.createElement(name);
  made.classList.add(...classes.filter(Boolean));
  return fill(made, children);
}

function fill(parent, ...children) {
  const fragment = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) if (child) fragment.append(child);
  parent.replaceChildren(fragment);
  return parent;
}

const set = Object.assign;
const quiet = (text) => element("span.quiet", text);
const badge = (word, tone = TONES[word] ?? "") => word && element(`span.badge.${tone}`, word);
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const button = (text, onclick, more) => set(element("button", text), { type: "button", onclick }, more);

/** `options` are pairs of a value and its text. */
function menu(name, options, onchange) {
  const made = set(element("select"), { ariaLabel: name, onchange: () => onchange(made.value) });
  return offer(made, options);
}

function offer(select, options) {
  return fill(select, options.map(([value, text]) => new Option(text, value)));
}

function checkbox(text, checked, onchange) {
  const box = set(element("input"), { type: "checkbox", checked, onchange: () => onchange(box.checked) });
  return element("label.check", box, text);
}

/** A fold whose content is built when it is first opened. */
function fold(title, content) {
  const made = element("details", element("summary", title));
  made.addEventListener("toggle", () => made.append(element("div", content())), { once: true });
  return made;
}
