// Fits to the screen the tables and formulas that are wider than the text. Without it, they scroll.
function fit() {
  const width = document.querySelector("article").clientWidth;
  for (const table of document.querySelectorAll("article table")) {
    const columns = table.tHead.rows[0].cells;
    for (const cell of table.querySelectorAll("td")) cell.dataset.column = columns[cell.cellIndex].textContent;
    table.removeAttribute("data-cards");
    table.toggleAttribute("data-cards", table.scrollWidth > width);
  }
  for (const equation of document.querySelectorAll(".equation")) {
    equation.style.fontSize = "";
    const share = equation.clientWidth / equation.scrollWidth;
    if (share < 1) equation.style.fontSize = `${97 * share}%`;
  }
}
addEventListener("load", fit);
addEventListener("resize", fit);
