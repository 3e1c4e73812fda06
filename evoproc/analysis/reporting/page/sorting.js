// Sorting a table by a column, with the mouse or the keyboard.
"use strict";

function compareCells(a, b) {
  const [x, y] = [a, b].map((text) => parseFloat(text.replace(/[,$<#]/g, "")));
  return Number.isNaN(x) || Number.isNaN(y) ? a.localeCompare(b, "en", { numeric: true }) : x - y;
}

// Calls `sort(column, sign)` when a heading is clicked. A second click reverses the order.
function enableSorting(table, sort) {
  const headings = [...table.querySelectorAll("th")];
  headings.forEach((heading, column) => {
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    heading.append(button);
    button.onclick = () => {
      const isAscending = heading.getAttribute("aria-sort") !== "ascending";
      for (const other of headings) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", isAscending ? "ascending" : "descending");
      sort(column, isAscending ? 1 : -1);
    };
  });
}

for (const table of document.querySelectorAll("table.sortable")) {
  const body = table.tBodies[0];
  enableSorting(table, (column, sign) => {
    const cell = (row) => row.cells[column].textContent;
    body.append(...[...body.rows].sort((a, b) => sign * compareCells(cell(a), cell(b))));
  });
}
