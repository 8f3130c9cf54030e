// Reads the blocks that packing.py wrote.

async function unpack(block) {
  const binary = atob(block);
  const bytes = new Uint8Array(binary.length);
  for (let place = 0; place < binary.length; place++) bytes[place] = binary.charCodeAt(place);
  const text = await new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"))).text();
  return text.split("\n");
}

class Store {
  /** Reads the list of cases. Their text is unpacked when it is needed. */
  static async open([first, ...blocks]) {
    const store = set(new Store(), JSON.parse((await unpack(first))[0]));
    const lines = await Promise.all(blocks.slice(0, store.listBlocks).map(unpack));
    store.blocks = blocks.slice(store.listBlocks);
    store.cases = lines.flat().map((line, rank) => {
      const listed = { input: "", values: {}, metadata: {}, tools: [], models: [], rank, block: null, line: 0, ...JSON.parse(line) };
      // A score may be named "constructor".
      for (const named of [listed.values, listed.metadata]) Object.setPrototypeOf(named, null);
      const categories = Object.values(listed.values).flatMap((value) => (value[NUMBER] === null && value[DELTA] === null ? [value[TEXT], value[BEFORE]] : []));
      listed.searched = [listed.id, listed.input, ...listed.tools, ...listed.models, ...categories, ...Object.values(listed.metadata)].join("\n").toLowerCase();
      return listed;
    });
    store.wholeBlocks.forEach((ranks, block) => ranks.forEach((rank, line) => set(store.cases[rank], { block, line })));
    return store;
  }

  isSearchable = false;

  /** Null for a case that the page had no room for. */
  async whole(listed) {
    if (listed.block === null) return null;
    if (this.latest?.block !== listed.block) this.latest = { block: listed.block, lines: unpack(this.blocks[listed.block]) };
    const [texts, rest] = (await this.latest.lines)[listed.line].split("\t").map((part) => JSON.parse(part));
    return { alignments: {}, ...rest, texts };
  }

  /** Adds every text to what is searched, a block at a time, so that the page stays usable meanwhile. */
  async readTexts() {
    for (const [block, ranks] of this.wholeBlocks.entries()) {
      (await unpack(this.blocks[block])).forEach((line, place) => {
        const listed = this.cases[ranks[place]];
        const texts = JSON.parse(line.slice(0, line.indexOf("\t")));
        listed.searched = [listed.searched, ...texts].join("\n").toLowerCase();
      });
      await new Promise((resolve) => setTimeout(resolve));
    }
    this.isSearchable = true;
  }
}
