"use strict";

// A verdict is [verdict, a, b]; a and b are [source, name], and b may be null.
const FATES = ["keep", "drop", "relabel"];

const sameName = (x, y) => Boolean(x && y) && x[1] === y[1] && (!x[0] || !y[0] || x[0] === y[0]);

// Whether two verdicts answer one question, so that only the later may stand.
function overlap([first, a, b], [second, c, d]) {
  const samePair = (sameName(a, c) && sameName(b, d)) || (sameName(a, d) && sameName(b, c));
  const both = (...kinds) => kinds.includes(first) && kinds.includes(second);
  if (both(...FATES)) return sameName(a, c);
  if (both("same", "different") || both("same_image", "different_image")) return samePair;
  return both("drop", "same_image") && [a, b].some((name) => sameName(name, c) || sameName(name, d));
}

// The answers given in this report. They outlast a reload, where the browser allows storage.
class Verdicts {
  constructor(data) {
    this.data = data;
    this.storageKey = `curation:${data.id}`;
    try {
      this.given = JSON.parse(localStorage.getItem(this.storageKey)) ?? [];
    } catch {
      this.given = [];
    }
    this.texts = new Set(this.given.map((verdict) => JSON.stringify(verdict)));
  }

  has(verdict) {
    const [kind, a, b] = verdict;
    return this.texts.has(JSON.stringify(verdict)) || (kind !== "relabel" && this.texts.has(JSON.stringify([kind, b, a])));
  }

  // Withdraw every answer to the questions that `asked` answer, and give `answer`, if any.
  replace(asked, answer) {
    const withdrawn = (old) =>
      (answer && overlap(old, answer)) || asked.some((verdict) => verdict[0] === old[0] && overlap(old, verdict));
    this.given = this.given.filter((old) => !withdrawn(old)).concat(answer ? [answer] : []);
    this.texts = new Set(this.given.map((verdict) => JSON.stringify(verdict)));
    try {
      localStorage.setItem(this.storageKey, JSON.stringify(this.given));
    } catch {
      // They then last as long as the page.
    }
  }

  // The earlier overrides, less those that were answered anew, and then the new ones.
  csv() {
    const plain = (text) => text.trim().replace(/^'(?=[=+\-@])/, "");
    const names = new Set(this.given.flatMap(([, a, b]) => [a[1], b?.[1]]));
    const stands = ([verdict, a, b, sourceA, sourceB]) => {
      const [nameA, nameB] = [a, b].map((text) => (names.has(text) ? text : plain(text)));
      const kind = verdict.trim().toLowerCase().replace(/[\s-]+/g, "_");
      const old = [kind, [plain(sourceA), nameA], nameB ? [plain(sourceB), nameB] : null];
      return !(names.has(nameA) || names.has(nameB)) || !this.given.some((answer) => overlap(old, answer));
    };
    const { columns, earlier, namesSources } = this.data;
    const added = this.given.map(([verdict, a, b]) => [verdict, a[1], b?.[1], ...(namesSources ? [a[0], b?.[0]] : [])]);
    const lines = [columns, ...earlier.filter(stands), ...added].map((row) => columns.map((_, n) => cell(row[n] ?? "")));
    const text = lines.map((cells) => `${cells.join(",")}\n`).join("");
    // The mark tells spreadsheets that this is UTF-8.
    return /[^\0-\x7f]/.test(text) ? `\ufeff${text}` : text;
  }
}

// An apostrophe keeps a spreadsheet from taking a name for a formula.
function cell(value) {
  const text = value.replace(/^(?=[=+\-@\t\r])/, "'");
  return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}
