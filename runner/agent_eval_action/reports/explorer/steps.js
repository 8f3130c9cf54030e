// The steps of two trials, row by row as Python aligned them.

const ROWS_AT_ONCE = 200;
const MAX_DEPTH = 4;
const isCall = (step) => step.kind === "tool" || step.kind === "retriever";

/** The steps as objects. `fresh` is the part of a prompt that no earlier step has shown. */
function readSteps(steps = []) {
  const answered = new Set();
  let prompt = [];
  return steps.map(([kind, name, facts, input, output, error, depth, span], place) => {
    let fresh = input;
    if (Array.isArray(input)) {
      const parting = input.findIndex(([, text], place) => text !== prompt[place]?.[1]);
      fresh = parting < 0 ? [] : input.slice(parting).filter(([role, text]) => role === "user" || !answered.has(text));
      prompt = input;
    }
    for (const text of Array.isArray(output) ? output.map(([, place]) => place) : [output, error]) answered.add(text);
    return { number: place + 1, kind, name, facts, input, fresh, output, error, depth, span };
  });
}

function stepCell(texts, step, input, output) {
  const part = (title, nodes) => nodes && [element("div.label", title), nodes];
  const bar = step.span && element("i");
  if (bar) set(bar.style, { marginInlineStart: `${Math.min(step.span[0], 99)}%`, width: `${step.span[1]}%` });
  const isShortened = Array.isArray(step.input) && step.fresh.length < step.input.length;
  const cell = element(
    `div.step.${isCall(step) ? "call" : ""}`,
    element("div.head", element("span.ordinal", `${step.number}`), element("b", step.name), step.name !== step.kind && quiet(step.kind), quiet(step.facts)),
    bar && set(element("div.span", bar), { title: "When it ran, within the trial" }),
    element(
      "div.body",
      isShortened && fold(`Whole prompt, ${counted(step.input.length, "message")}`, () => showText(texts, step.input)),
      Array.isArray(step.input) ? input : part(isCall(step) ? "Arguments" : "Input", input),
      Array.isArray(step.output) || (step.input == null && !isCall(step)) ? output : part(isCall(step) ? "Result" : "Output", output),
      step.error != null && element("div.bad.error", part("Error", showText(texts, step.error))),
    ),
  );
  cell.style.marginInlineStart = `${Math.min(step.depth, MAX_DEPTH) * 10}px`;
  return cell;
}

function stepRow(texts, { steps, edit, isFirst, isAligned }, titles) {
  const [before, after] = steps;
  // Two calls of one tool differ in a few words. Two replies of a model differ in most.
  const show = (field) =>
    before && after && isCall(after)
      ? showChanges(texts, before[field], after[field])
      : steps.map((step) => step && showText(texts, step[field]));
  const [inputs, outputs] = [show("fresh"), show("output")];
  const hasMoved = isAligned && !edit && !after && isCall(before);
  const cells = steps.map((step, side) =>
    step ? [titles[side] && element("div.side", titles[side]), stepCell(texts, step, inputs[side], outputs[side])] : null,
  );
  return element(
    `div.row.${edit ? "differs" : "alike"}.${isFirst ? "first" : ""}`,
    edit && element("div.edit", badge(edit, "warn"), isFirst && element("b", "First difference")),
    hasMoved && element("div.edit", badge("moved from here")),
    element("div.pair", cells.map((cell) => element(cell ? "div" : "div.gap", cell))),
  );
}

/** `alignment` has, for each row, which sides have a step and then the word for a call's edit. */
function alignedRows(sides, alignment) {
  if (!alignment) {
    const length = Math.max(...sides.map((steps) => steps.length));
    return Array.from({ length }, (_, place) => ({ steps: sides.map((steps) => steps[place]) }));
  }
  const next = [0, 0];
  const first = alignment.findIndex((row) => row.length > 1);
  return alignment.map((row, place) => ({
    steps: ["<", ">"].map((own, side) => (row[0] === "=" || row[0] === own ? sides[side][next[side]++] : null)),
    edit: row.slice(1),
    isFirst: place === first,
    isAligned: true,
  }));
}

/** Returns their `nodes`, and a line that leads to the `firstDifference`. */
function showSteps(texts, trials, alignment, view) {
  const sides = trials.map((trial) => readSteps(trial.steps));
  const titles = trials.map((trial) => trials.length > 1 && trial.title);
  // Against a side with no steps, such as an approved baseline, every call would read as a difference.
  const isAligned = alignment && sides.every((steps) => steps.length);
  const rows = alignedRows(sides, isAligned && alignment);
  if (!rows.length) return { nodes: trials.length > 0 && [element("h4", "Steps"), quiet("No steps were recorded.")] };
  const first = rows.findIndex((row) => row.isFirst);
  const list = element("div.steps");
  const more = button("", () => showUpTo(list.childElementCount + ROWS_AT_ONCE));
  function showUpTo(end) {
    for (const row of rows.slice(list.childElementCount, end)) list.append(stepRow(texts, row, titles));
    const left = rows.length - list.childElementCount;
    set(more, { hidden: !left, textContent: `Show more (${counted(left, "row")} left)` });
  }
  function goToFirst() {
    showUpTo(first + 1);
    list.children[first].scrollIntoView({ block: "center" });
  }
  function foldAlike(isFolded) {
    view.foldsAlike = isFolded;
    list.classList.toggle("folded", isFolded && first >= 0);
  }
  showUpTo(ROWS_AT_ONCE);
  foldAlike(view.foldsAlike);
  const controls =
    first >= 0
      ? checkbox("Text of differing calls only", view.foldsAlike, foldAlike)
      : trials.length > 1 && quiet(isAligned ? "The same tool calls, in the same order." : "These steps are not aligned.");
  const step = rows[first]?.steps.findLast(Boolean);
  const toFirst = step && button(`Go to step ${step.number} ↓`, goToFirst, { className: "to-first", title: "First difference (d)" });
  return {
    nodes: [element("div.bar", element("h4", "Steps"), controls), list, more],
    firstDifference: step && element("div.bar", element("h4", "First difference"), element("code", step.name), badge(rows[first].edit, "warn"), toFirst),
  };
}
