// Beside the answer: which FlashInfer to take with this vLLM, and every other that the results have.
const STANDINGS = {
  proven: "Right on FlashInfer's attention",
  workaround: "Right with settings that avoid a known fault",
  served: "Right on another backend",
  checked: "No break of the pair found, and no answer proven",
  broken: "Avoid",
  unknown: "No verdict",
};

function noteWords(note) {
  const advisory = note.advisory && linkTo({ advisory: note.advisory }, "Advisory");
  return [note.text, " ", note.cell !== null && cellLink(cells[note.cell], "See the evidence"), " ", advisory];
}

// Neighbouring releases with the same mark are one range. Those that ran on a GPU stay apart.
function ranges(options) {
  const found = [];
  for (const option of options) {
    const last = found.at(-1)?.at(-1);
    const alike = last?.standing === option.standing && data.pool[last.entry].mark === data.pool[option.entry].mark;
    if (alike && !cells[last.cell].date && !cells[option.cell].date) found.at(-1).push(option);
    else found.push([option]);
  }
  return found;
}

// A range opens into a button for each of its releases.
function chip(range) {
  const entry = { mark: data.pool[range[0].entry].mark };
  const attributes = { type: "button", class: markClass(entry), title: markOf(entry).meaning };
  const words = `${markOf(entry).symbol} ${range[0].flashinfer}`;
  if (range.length === 1) return html("button", { ...attributes, "data-cell": range[0].cell }, words);
  const button = html("button", { ...attributes, "aria-expanded": "false" }, `${words} to ${range.at(-1).flashinfer}`);
  button.addEventListener("click", () => {
    const chips = range.map((option) => chip([option]));
    button.replaceWith(...chips);
    chips[0].focus();
  });
  return button;
}

function alternatives(advice) {
  const all = ranges(advice.options);
  const groups = Object.entries(STANDINGS).map(([standing, group]) => {
    const chips = all.filter((range) => range[0].standing === standing).map(chip);
    return chips.length > 0 && [html("dt", {}, group), html("dd", {}, chips)];
  });
  return (
    advice.options.length > 1 &&
    html("dl", { class: "options", "aria-label": "Every FlashInfer for this vLLM" }, groups)
  );
}

function adviceCard(advice) {
  const cell = cells[advice.options.find((option) => option.flashinfer === advice.choice)?.cell];
  const warnings = pooled(advice.warnings).map((note) => html("li", {}, noteWords(note)));
  const summary = html("summary", {}, `Known faults of this pair, over all models and settings: ${warnings.length}`);
  return html(
    "div",
    { class: "card" },
    html("p", { class: "aside" }, `Which FlashInfer to take with vLLM ${advice.vllm}`),
    html("h2", {}, advice.headline),
    pooled(advice.reasons).map((note) => html("p", {}, noteWords(note))),
    cell?.install && installHelp(cell),
    cell?.checks.map(unavailable),
    warnings.length > 0 && html("details", {}, summary, html("ul", {}, warnings)),
    alternatives(advice),
  );
}
