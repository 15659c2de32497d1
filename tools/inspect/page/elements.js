// Makes the page's elements. Strings only ever become text nodes or values of attributes.

const ROWS_AT_ONCE = 200;
const LONGEST_TEXT = 2000;

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === 'function')
      element.addEventListener(name, value);
    else if (value != null)
      element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child != null && child !== false) element.append(child);
  }
  return element;
}

// A function among the attributes listens for the event of its name.
const html = (tag, attributes = {}, ...children) =>
    fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
    fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);

function replace(element, ...children) {
  element.replaceChildren();
  return fill(element, {}, children);
}

// The end of a path tells more than its start.
const tail = (text, length) => (text.length > length ? '…' + text.slice(1 - length) : text);
const head = (text, length) => (text.length > length ? text.slice(0, length - 1) + '…' : text);

// Shortens the names of a type's sizes, if it is too long.
const brief = (type, length) => head(
    type.length > length ? type.replace(/[a-z_]\w{6,}/gi, (name) => name.slice(0, 5) + '…') : type,
    length);

const faint = (...children) => html('span', {class: 'faint'}, children);
const named = (text) => html('span', {class: 'name'}, tail(text, LONGEST_TEXT));
const note = (text) => html('p', {class: 'note'}, text);
const card = (title, ...children) =>
    html('section', {class: 'card'}, html('h2', {}, title), children);
const link = (item, text = item.name) =>
    html('button', {class: 'link name', click: () => select(item)}, tail(text, 64));
const signButton = (sign, label, click) =>
    html('button', {title: label, 'aria-label': label, click}, sign);
const dot = (color, text) => html('span', {class: `dot ${color}`}, text);

// Leaves out the pairs that have no value.
function facts(...pairs) {
  const given = pairs.filter((pair) => pair && pair[1] != null && pair[1] !== '');
  return html('dl', {}, given.map(([key, value]) => [html('dt', {}, key), html('dd', {}, value)]));
}

// Takes [label, value, remark] for each.
function figures(...items) {
  const show = ([label, value, remark]) =>
      html('div', {class: 'card'}, faint(label), html('b', {}, value), faint(remark));
  return html('div', {class: 'figures'}, items.filter(Boolean).map(show));
}

function meter(share) {
  const width = `width: ${Math.min(100 * share, 100)}%`;
  return [percent(share), html('span', {class: 'meter'}, html('span', {style: width}))];
}

// A column has a `title`, a `cell` for a row, and perhaps a `class` and a `key` to sort by. A click
// on a row selects its `item`.
function table(columns, rows, {item = null, shown = ROWS_AT_ONCE} = {}) {
  columns = columns.filter(Boolean);
  rows = [...rows];
  const body = html('tbody');
  const more = html('button', {class: 'link', click: () => show((shown += ROWS_AT_ONCE))});
  const cellsOf = (row) => columns.map((each) => html('td', {class: each.class}, each.cell(row)));
  const rowOf = (row) => {
    const target = item?.(row);
    if (!target) return html('tr', {}, cellsOf(row));
    const keydown = (event) => event.key === 'Enter' && select(target);
    return html(
        'tr', {class: 'selectable', tabindex: 0, click: () => select(target), keydown},
        cellsOf(row));
  };
  function show() {
    replace(body, rows.slice(0, shown).map(rowOf));
    more.hidden = rows.length <= shown;
    more.textContent = `${count(rows.length - shown)} more`;
  }
  let sorted = null;
  function sortBy(column) {
    const sign = column === sorted ? -1 : 1;
    sorted = column === sorted ? null : column;
    rows.sort((a, b) => sign * (column.key(b) - column.key(a)));
    show();
  }
  const titleOf = (column) => html(
      'th', {class: column.class, title: column.help},
      column.key ? html('button', {class: 'link', click: () => sortBy(column)}, column.title) :
                   column.title);
  show();
  const titles = columns.some((column) => column.title) && html('tr', {}, columns.map(titleOf));
  return html('div', {}, html('table', {}, html('thead', {}, titles), body), more);
}

// A column that shows the number by which it sorts.
const numbers = (title, key, format, help) =>
    ({title, key, help, class: 'number', cell: (row) => format(key(row))});

// Buttons of which one is current. `choose` gets the position of each that becomes so.
function tabs(titles, choose) {
  const buttons = titles.map((title, i) => html('button', {click: () => open(i)}, title));
  function open(position) {
    buttons.forEach((button, i) => (button.ariaCurrent = i === position ? 'true' : null));
    choose(position);
  }
  return {buttons, open};
}

function scaled(amount, step, units) {
  let unit = 0;
  for (; amount >= step && unit + 1 < units.length; ++unit) amount /= step;
  return `${rounded(amount)} ${units[unit]}`;
}

const rounded = (value) => String(value >= 100 ? Math.round(value) : Number(value.toPrecision(3)));
const count = (value) => value.toLocaleString('en');
const counted = (value, one, many = one + 's') => `${count(value)} ${value === 1 ? one : many}`;
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const bytes = (amount) => scaled(amount, 1024, ['B', 'KiB', 'MiB', 'GiB', 'TiB']);
const flops = (amount) => scaled(amount, 1000, ['FLOP', 'kFLOP', 'MFLOP', 'GFLOP', 'TFLOP']);
const time = (ms) => scaled(1000 * ms, 1000, ['µs', 'ms', 's']);

const sum = (items, amount) => items.reduce((total, item) => total + amount(item), 0);
const largest = (items, amount, least = 0) =>
    items.reduce((most, item) => Math.max(most, amount(item)), least);
const smallest = (items, amount) => -largest(items, (item) => -amount(item), -Infinity);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const unique = (items) => [...new Set(items)];

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}
