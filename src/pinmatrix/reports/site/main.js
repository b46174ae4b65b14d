function drawAll() {
  drawAnswer();
  drawTables();
  const cell = cells.find((other) => other.key === state("cell"));
  if (cell) openCell(cell);
  else byId("detail").close();
}

byId("question").addEventListener("change", () => {
  setState({ vllm: control("vllm").value, gpu: control("gpu").value });
  drawAnswer();
});
byId("filters").addEventListener("change", ({ target }) => {
  setState({ [target.name]: target.value });
  drawTables();
});
document.addEventListener("click", ({ target }) => {
  const cell = cells[target.closest("[data-cell]")?.dataset.cell];
  if (cell) {
    setState({ cell: cell.key });
    openCell(cell);
  } else if (target === byId("detail")) {
    target.close(); // the backdrop
  }
});
byId("detail").addEventListener("close", ({ target }) => target.open || setState({ cell: "" }));
byId("tables").addEventListener("keydown", moveFocus);
byId("tables").addEventListener("focusin", moveTabStop);
addEventListener("hashchange", drawAll);
drawAll();
