// Reading and writing CSV files.

/** Formats rows as CSV. Text that a spreadsheet would run as a formula gets an apostrophe. */
function formatCsv(rows) {
  const formatCell = (value) => `"${String(value ?? "").replace(/^[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"`;
  return rows.map((row) => `${row.map(formatCell).join(",")}\r\n`).join("");
}

function downloadCsv(filename, text) {
  // The byte order mark makes spreadsheets read the file as UTF-8.
  const href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" }));
  createElement("a", { href, download: filename }).click();
}

/** Splits CSV text into rows of trimmed cells, and reverts the escaping of formulas. */
function splitCsv(text, separator) {
  const pattern = new RegExp(` *(?:"((?:[^"]|"")*)" *|([^${separator}\\r\\n]*))(${separator}|\\r\\n?|\\n|$)`, "gy");
  const rows = [[]];
  for (const [, quoted, plain, terminator] of text.matchAll(pattern)) {
    rows.at(-1).push((quoted?.replaceAll('""', '"') ?? plain).trim().replace(/^'(?=[=+\-@])/, ""));
    if (terminator !== separator) rows.push([]);
  }
  return rows;
}

/**
 * Parses a table that has all `requiredColumns`, with any common separator. Returns an object for
 * each non-empty row below the header, with its `rowNumber`. Throws an Error if no header is found.
 */
function parseCsv(text, requiredColumns) {
  for (const separator of [",", ";", "\t"]) {
    const rows = splitCsv(text, separator);
    const normalizeHeader = (row) => row.map((cell) => cell.toLowerCase().replaceAll(" ", "_"));
    const headerIndex = rows.findIndex((row) => requiredColumns.every((name) => normalizeHeader(row).includes(name)));
    if (headerIndex < 0) continue;
    const header = normalizeHeader(rows[headerIndex]);
    return rows.flatMap((row, index) => {
      if (index <= headerIndex || !row.some(Boolean)) return [];
      return { ...Object.fromEntries(header.map((name, column) => [name, row[column] ?? ""])), rowNumber: index + 1 };
    });
  }
  throw new Error(`It is not a CSV file with the columns ${requiredColumns.join(", ")}.`);
}
