// Gives the symbolic sizes of an entry point values: the profile's, a guess, or the reader's.

const GUESSED_BATCH = 1;
const GUESSED_SIZE = 128;

const OPERATORS = new Map([
  ['+', (a, b) => a + b],
  ['*', (a, b) => a * b],
  ['//', (a, b) => (b === 0 ? 0 : Math.floor(a / b))],
  ['%', (a, b) => (b === 0 ? 0 : a - b * Math.floor(a / b))],
  ['min', (a, b) => Math.min(a, b)],
  ['max', (a, b) => Math.max(a, b)],
]);

class Sizes {
  // `inputs` are those of a profile of this entry point, if there is one.
  constructor(explanation, entry, inputs) {
    this.explanation = explanation;
    this.symbols = this.findSymbols(entry);
    for (const [position, input, axis, scale, offset] of entry.symbols) {
      const symbol = this.symbols.get(position);
      symbol.isOfInput = true;
      const given = inputs?.find((each) => each.name === explanation.texts[input]);
      if (given) {
        this.evaluate();
        Object.assign(
            symbol, {value: (given.shape[axis] - this.values[offset]) / scale, source: 'profiled'});
      } else {
        const isBatch = axis === 0 && this.rankOf(entry, input) > 1;
        symbol.value = clamp(isBatch ? GUESSED_BATCH : GUESSED_SIZE, symbol.low, symbol.high);
        symbol.source = 'guessed';
      }
    }
    this.evaluate();
  }

  rankOf(entry, name) {
    const buffer = entry.buffers.find((each) => each.home === 'input' && each.name === name);
    return buffer ? this.explanation.types[buffer.type].length - 2 : 0;
  }

  findSymbols(entry) {
    const {sizes, types, texts} = this.explanation;
    const used = new Set([entry.workspace, ...entry.symbols.map(([symbol]) => symbol)]);
    for (const buffer of entry.buffers) types[buffer.type].slice(2).forEach((at) => used.add(at));
    const symbols = new Map();
    for (const position of used) {  // also visits those that it adds
      if (!Array.isArray(sizes[position])) continue;
      const [operator, ...operands] = sizes[position];
      if (operator === 'symbol') {
        const [name, low, high] = operands;
        const value = clamp(GUESSED_SIZE, low, high);
        symbols.set(position, {name: texts[name], low, high, value, source: 'from data, guessed'});
      } else {
        operands.forEach((operand) => used.add(operand));
      }
    }
    return symbols;
  }

  // Each size follows its operands.
  evaluate() {
    this.values = [];
    this.explanation.sizes.forEach((size, position) => {
      if (!Array.isArray(size))
        this.values.push(size);
      else if (size[0] === 'symbol')
        this.values.push(this.symbols.get(position)?.value ?? 0);
      else
        this.values.push(size.slice(1).map((at) => this.values[at]).reduce(OPERATORS.get(size[0])));
    });
  }

  set(symbol, value) {
    symbol.value = clamp(Math.round(value), symbol.low, symbol.high);
    symbol.source = 'chosen';
    this.evaluate();
  }

  shapeOf(type) {
    return type.shape.map((size) => Math.max(this.values[size], 0));
  }

  bytesOf(type) {
    return Math.ceil(this.shapeOf(type).reduce((a, b) => a * b, type.bits) / 8);
  }

  // Such as "batch = 1 (guessed)". Leaves out the sizes that depend on data.
  describe() {
    const groups =
        groupBy([...this.symbols.values()].filter((each) => each.isOfInput), (each) => each.source);
    const list = (symbols) => symbols.map((each) => `${each.name} = ${each.value}`).join(', ');
    return head(
        [...groups].map(([source, symbols]) => `${list(symbols)} (${source})`).join('; '), 120);
  }
}
