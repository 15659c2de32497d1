// The view with the graphs before and after fusion, side by side.

const nested = (item, text) => '↳ '.repeat(Math.min(item.depth, 3)) + text;

function nodeVertices(entry) {
  const slowest = largest(entry.steps, (step) => step.measured?.ms ?? 0);
  const heats = new Map();  // by list of steps, which nodes share
  const vertices = new Map();
  for (const node of entry.nodes) {
    if (!heats.has(node.steps)) {
      heats.set(node.steps, largest(node.steps, (step) => step.measured?.ms / slowest || 0));
    }
    const vertex = {
      item: node,
      isPort: isPort(node),
      heat: heats.get(node.steps),
      lines: [nested(node, node.first), node.second, node.type?.text ?? '']
    };
    vertex.edges = node.inputs.map((input) => ({from: vertices.get(input.node), to: vertex}));
    vertices.set(node, vertex);
  }
  return [...vertices.values()];
}

// An edge leads from each step that wrote a buffer to the steps that then read it.
function stepVertices(entry) {
  const slowest = largest(entry.steps, (step) => step.measured?.ms ?? 0);
  const vertices = [];
  const contents = new Map();  // by buffer: the vertices that gave it its value, and if it was read
  const add = (vertex, buffers) => {
    const edges = new Map();
    for (const buffer of buffers) {
      const content = contents.get(buffer) ?? {givers: []};
      for (const from of content.givers) edges.set(from, {from, to: vertex, item: buffer});
      content.isRead = true;
    }
    vertices.push(Object.assign(vertex, {edges: [...edges.values()]}));
    return vertex;
  };
  const addPort = (buffer, reads) =>
      add({item: buffer, isPort: true, lines: [buffer.home, buffer.name, buffer.type.text]}, reads);

  for (const buffer of entry.buffers) {
    if (isPort(buffer) && buffer.home !== 'output') {
      contents.set(buffer, {givers: [addPort(buffer, [])], isRead: true});
    }
  }
  for (const step of entry.steps) {
    const {kernel, measured, nodeNames, writes} = step;
    const more = nodeNames.length > 1 ? ` +${nodeNames.length - 1}` : '';
    const vertex =
        add({
          item: step,
          color: step.color,
          heat: measured?.ms / slowest || 0,
          caption: writes.length > 0 &&
              (() => bytes(sum(writes, (buffer) => entry.sizes.bytesOf(buffer.type)))),
          badge: measured ? time(measured.ms) : '',
          lines: [
            nested(step, kernel ? `k${kernel.number} ${kernel.kind}` : step.kind),
            (nodeNames[0] ?? '') + more, writes[0]?.type.text ?? ''
          ],
        },
            step.reads);
    for (const buffer of writes) {
      // Several steps may each write a part, or write in branches.
      if (contents.get(buffer)?.isRead === false)
        contents.get(buffer).givers.push(vertex);
      else
        contents.set(buffer, {givers: [vertex], isRead: false});
    }
  }
  for (const buffer of entry.buffers) {
    if (buffer.home === 'output') addPort(buffer, [buffer]);
  }
  return vertices;
}

function searchText(item) {
  const parts = item.what === 'node' ?
      [
        item.name, item.first, item.second,
        ...[...item.primitives, ...item.parameters].map((each) => each.name)
      ] :
      [item.name, item.kernel?.kind, item.nodeNames, item.origins?.map((origin) => origin.detail)];
  return parts.flat().join('\n').toLowerCase();
}

// The steps and the nodes that belong to an item.
function relativesOf(item, entry) {
  if (item?.what === 'node') return {steps: item.steps, nodes: []};
  if (item?.what === 'buffer') return {steps: [...item.writers, ...item.readers], nodes: []};
  const steps = item?.what === 'step' ? [item] : (item && entry.stepsByKernel.get(item)) ?? [];
  const origins = unique(steps.flatMap((step) => step.origins));
  return {steps, nodes: nodesOf({origins}, entry)};
}

function graphView(library, entry) {
  const launches = entry.steps.filter((step) => step.kernel).length;
  const before = new GraphPane(
      'Before fusion', counted(entry.nodes.filter((node) => !isPort(node)).length, 'node'),
      nodeVertices(entry));
  const after =
      new GraphPane('After fusion', counted(launches, 'launch', 'launches'), stepVertices(entry));
  const panes = [before, after];

  const searched = panes.flatMap((pane) => pane.vertices.map(({item}) => [item, searchText(item)]));
  const status = html('span', {id: 'matches', class: 'faint'});
  let found = [];
  let current = -1;
  function search(event) {
    const text = event.target.value.toLowerCase();
    found = text ? searched.filter(([, own]) => own.includes(text)).map(([item]) => item) : [];
    current = -1;
    status.textContent = text ? counted(found.length, 'match', 'matches') : '';
    for (const pane of panes) {
      pane.mark('found', found);
      pane.reveal(found.find((item) => pane.byItem.has(item)));
    }
  }
  function keydown(event) {
    if (event.key !== 'Enter' || found.length === 0) return;
    current =
        event.shiftKey ? (current < 1 ? found.length : current) - 1 : (current + 1) % found.length;
    status.textContent = `${count(current + 1)} of ${count(found.length)}`;
    select(found[current]);
  }

  const sizes = faint();
  function describeSizes() {
    const hasOthers = [...entry.sizes.symbols.values()].some((symbol) => !symbol.isOfInput);
    const parts =
        [entry.sizes.describe(), hasOthers && 'the Memory view\'s guesses at sizes from data'];
    sizes.textContent =
        parts.some(Boolean) ? `Bytes are for ${parts.filter(Boolean).join(' and ')}.` : '';
  }
  describeSizes();
  return {
    children: [
      html(
          'div', {class: 'bar'}, html('input', {
            id: 'search',
            type: 'search',
            input: search,
            keydown,
            placeholder: 'Find a node, operator, weight or kernel'
          }),
          status, faint('Enter for the next. Scroll or drag to move, Ctrl+scroll to zoom.'), sizes),
      html('div', {class: 'panes'}, panes.map((pane) => pane.element)),
    ],
    show(item) {
      const {steps, nodes} = relativesOf(item, entry);
      for (const [pane, linked] of [[before, nodes], [after, steps]]) {
        pane.mark('chosen', [item]);
        pane.mark('linked', linked);
        const naming = linked.find((each) => each.origin === steps[0].origins[0]);
        pane.reveal(pane.byItem.has(item) ? item : naming ?? linked[0]);
      }
    },
    resize() {
      describeSizes();
      after.redraw();
    },
  };
}
