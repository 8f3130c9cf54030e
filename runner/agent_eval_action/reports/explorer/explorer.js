// The element that joins the list and the case, with the keyboard and the page's address.

const KEYS = [["j k", "next, previous"], ["/", "search"], ["d", "first difference"], ["p f", "pass, fail"], ["n", "note"]];

class Explorer extends HTMLElement {
  hidesVerdicts = false;

  async connectedCallback() {
    // Jupyter takes outputs out of the document and puts them back as they scroll.
    if (this.isStarted) return;
    this.isStarted = true;
    // In Jupyter, the address and the keys outside this element are not ours.
    this.isPage = document.body.classList.contains("agent-eval-page");
    this.toggleAttribute("data-lm-suppress-shortcuts", true);
    this.store = await Store.open([...this.querySelectorAll("data")].map((block) => block.value));
    this.labels = new Labels(this.store);
    this.view = new CaseView(this);
    this.list = new CaseList(this);
    this.downloads = element("span.bar");
    this.notice = set(element("p.warn.notice"), { role: "alert" });
    this.tabIndex = -1;
    const hiding = checkbox("Hide scores while labelling", false, (isHidden) => this.hideVerdicts(isHidden));
    this.list.controls.lastChild.append(element("span.moves", hiding, this.downloads));
    this.list.node.append(element("div.keys.quiet", KEYS.map(([keys, action]) => element("span", keys.split(" ").map((key) => element("kbd", key)), action))));
    fill(this, this.querySelector("style"), this.list.controls, this.notice, element("div.panes", this.list.node, this.view.node));
    this.list.update();
    this.labelsChanged();
    (this.isPage ? document : this).addEventListener("keydown", (event) => this.onKey(event));
    if (this.isPage) {
      const toCases = button(`Explore ${counted(this.store.cases.length, "case")} ↓`, () => this.scrollIntoView(), { className: "to-cases" });
      document.querySelector(".agent-eval:has(.banner)")?.append(toCases);
      addEventListener("hashchange", () => this.followAddress());
      await this.followAddress();
    }
    await this.store.readTexts();
    if (this.list.words.length) this.list.update();
    this.toggleAttribute("data-searchable", true);
  }

  /** `isChosen`: the reader asked for this case, rather than a filter leaving it first. */
  async select(listed, { isChosen = false } = {}) {
    const isNew = listed !== this.selected;
    const hadFocus = this.view.node.contains(document.activeElement) || this.list.pager.contains(document.activeElement);
    this.selected = listed;
    if (isChosen) this.chosen = listed;
    this.notice.textContent = "";
    this.list.turnTo(listed);
    if (isChosen && this.isPage) history.replaceState(null, "", this.address(listed));
    if (hadFocus && isNew) this.list.rows.focus({ preventScroll: true });
    if (isNew) await this.view.open(listed);
    else this.highlight();
    const { top } = this.view.node.getBoundingClientRect();
    if (isChosen && (top < 0 || top > 0.8 * innerHeight)) this.view.node.scrollIntoView();
  }

  move(steps) {
    const next = this.list.shown[this.list.shown.indexOf(this.selected) + steps];
    if (next) this.select(next, { isChosen: true });
  }

  address(listed) {
    const { experiments } = this.store;
    const experiment = experiments.length > 1 ? `&experiment=${encodeURIComponent(experiments[listed.experiment])}` : "";
    return `#case=${encodeURIComponent(listed.id)}${experiment}`;
  }

  async followAddress() {
    const [, typed, experiment] = location.hash.match(/^#case=(.*?)(?:&experiment=(.*))?$/) ?? [];
    if (typed === undefined) return;
    // A person who types an id does not escape its "+" or "&".
    const decoded = (text) => new URLSearchParams(`text=${text.replace(/[+&]/g, encodeURIComponent)}`).get("text");
    const [id, name] = [decoded(typed), experiment && decoded(experiment)];
    const listed = this.store.cases.find((one) => one.id === id && (!name || this.store.experiments[one.experiment] === name));
    if (!listed) {
      this.notice.textContent = `This page has no case “${id}”.`;
      return this.scrollIntoView();
    }
    if (!this.list.shown.includes(listed)) this.list.clear();
    this.chosen = listed;
    await this.select(listed);
    this.view.node.scrollIntoView();
  }

  highlight() {
    highlight(this.view.node, this.list.words);
  }

  hideVerdicts(isHidden) {
    this.hidesVerdicts = isHidden;
    this.classList.toggle("blind", isHidden);
    // The reader's own choice stays open. A case that is open for being the worst would give its verdict away.
    const kept = this.selected === this.chosen && this.chosen;
    if (isHidden) this.list.forgetVerdicts();
    if (kept) this.select(kept);
    this.view.open(this.selected);
  }

  labelsChanged() {
    const number = this.labels.rows().length;
    const warning = !this.labels.isKept && element("span.warn.notice", "This browser keeps no labels: download them before you leave.");
    fill(this.downloads, number > 0 && [button(`Download ${counted(number, "label")}`, () => this.labels.download()), warning]);
    this.list.draw();
  }

  onKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    const { list, view } = this;
    const toList = () => list.rows.focus({ preventScroll: true });
    const arrows = { ArrowDown: () => this.move(1), ArrowUp: () => this.move(-1) };
    const whileTyping = { Enter: toList, ...(event.target === list.search ? arrows : { Escape: toList }) };
    const whileReading = {
      ...(event.target === list.rows && arrows),
      j: arrows.ArrowDown,
      k: arrows.ArrowUp,
      "/": () => list.search.focus(),
      d: () => view.node.querySelector(".to-first")?.click(),
      p: () => view.labelBar?.pass.click(),
      f: () => view.labelBar?.fail.click(),
      n: () => view.labelBar?.note.focus(),
    };
    if (event.target.matches("select")) return;
    const action = (event.target.matches("input:not([type=checkbox])") ? whileTyping : whileReading)[event.key];
    if (!action) return;
    event.preventDefault();
    event.stopPropagation();
    action();
  }
}

if (!customElements.get("agent-eval-explorer")) customElements.define("agent-eval-explorer", Explorer);
