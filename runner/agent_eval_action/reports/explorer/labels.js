// A reader's own verdicts on trials: kept in the browser, and saved as the file that `agreement` reads.

/** A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first. */
function csvCell(value) {
  const text = String(value).replace(/^(?=\s*[=+\-@＝＋－＠]|[\t\r\n])/, "'");
  return `"${text.replaceAll('"', '""')}"`;
}

class Labels {
  byCase = {}; // then by trial: { verdict, note }
  isKept = true;

  constructor(store) {
    this.experiments = store.experiments;
    this.storageKey = `agent-eval labels ${store.run}`;
    this.load();
  }

  load() {
    try {
      if (this.isKept) this.byCase = JSON.parse(localStorage.getItem(this.storageKey)) ?? {};
    } catch {
      this.isKept = false;
    }
  }

  key(listed) {
    return JSON.stringify([this.experiments[listed.experiment], listed.id]);
  }

  of(listed, trial) {
    return this.byCase[this.key(listed)]?.[trial] ?? { verdict: "", note: "" };
  }

  verdicts(listed) {
    return Object.values(this.byCase[this.key(listed)] ?? {}).map((label) => label.verdict).filter(Boolean);
  }

  change(listed, trial, fields) {
    this.load(); // another tab may have added some
    const label = { ...this.of(listed, trial), ...fields };
    const trials = (this.byCase[this.key(listed)] ??= {});
    if (label.verdict || label.note) trials[trial] = label;
    else delete trials[trial];
    try {
      localStorage.setItem(this.storageKey, JSON.stringify(this.byCase));
    } catch {
      this.isKept = false;
    }
  }

  rows() {
    return Object.entries(this.byCase).flatMap(([key, trials]) => {
      const [experiment, id] = JSON.parse(key);
      return Object.entries(trials).map(([trial, label]) => [id, trial, label.verdict, label.note, experiment]);
    });
  }

  download() {
    this.load();
    const columns = ["id", "trial", "label", "note", ...(this.experiments.length > 1 ? ["experiment"] : [])];
    const lines = [columns, ...this.rows().map((row) => row.slice(0, columns.length).map(csvCell))];
    // Excel needs the byte-order mark to read UTF-8.
    const file = new Blob(["\ufeff", ...lines.map((cells) => `${cells.join(",")}\r\n`)], { type: "text/csv" });
    const href = URL.createObjectURL(file);
    set(element("a"), { href, download: "labels.csv" }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
}
