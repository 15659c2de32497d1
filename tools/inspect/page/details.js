// The side panel, which tells all about the selected kernel, step, node or buffer.

const SHORT_LIST = 8;

function section(title, columns, rows, item) {
  return rows.length > 0 &&
      [html('h3', {}, title), table(columns, rows, {item, shown: SHORT_LIST})];
}

const nameColumn = (nameOf) => ({class: 'wide path', cell: (row) => named(nameOf(row))});
const typeColumn = {
  class: 'number',
  cell: ({type}) => faint(named(brief(type?.text ?? '', 30)))
};

// Of a PyTorch node, the module path is the long part, and of an ONNX node the name.
function nodeList(title, nodes) {
  const [nameOf, detailOf] = [(node) => node.name, (node) => node.origin?.detail ?? ''];
  const short = (textOf) => ({cell: (node) => named(tail(textOf(node), 24))});
  const columns = sum(nodes, (node) => detailOf(node).length - node.name.length) > 0 ?
      [short(nameOf), nameColumn(detailOf)] :
      [nameColumn(nameOf), short(detailOf)];
  return section(title, columns, nodes, (node) => node);
}

const stepList = (title, steps) => section(
    title,
    [
      {cell: (step) => dot(step.color, `step ${step.number}`)},
      nameColumn((step) => step.nodeNames[0] ?? step.name),
      {class: 'number', cell: ({measured}) => measured && time(measured.ms)},
    ],
    steps, (step) => step);

function measuredFacts(work, {profile, totalMs}) {
  if (!work) return [];
  const shares = hasPeaks(profile) && sharesOfPeaks(work, profile);
  const ofPeak = (key) => (shares ? `, ${percent(shares[key])} of peak` : '');
  return [
    [
      'time',
      `${time(work.ms)} in ${counted(work.launches, 'launch', 'launches')}, ${
          percent(work.ms / totalMs)} of the call`
    ],
    [
      'arithmetic',
      `${flops(work.flops)} at ${rounded(gflopsOf(work))} GFLOP/s${ofPeak('arithmetic')}`
    ],
    ['memory', `${bytes(work.bytes)} at ${rounded(gbPerSecondOf(work))} GB/s${ofPeak('memory')}`],
    shares && ['limit', limitOf(work, profile)],
  ];
}

function kernelDetails(kernel, library, entry) {
  const describe = (each) => `${each.threads} threads, ${each.registers} registers, ` +
      `${bytes(each.shared_bytes)} shared` +
      (each.spill_bytes > 0 ? `, spills ${bytes(each.spill_bytes)}` : '');
  return [
    facts(
        ['kind', dot(kernel.color, kernel.kind)],
        ...measuredFacts(entry === library.profiled && kernel.measured, library),
        kernel.on_host && ['runs on', 'the CPU'], kernel.cublas && ['cuBLAS', 'may take its place'],
        ...(kernel.functions ?? []).map((each) => ['function', describe(each)])),
    entry.steps && stepList('Launches', entry.stepsByKernel.get(kernel) ?? []),
    entry.steps ? nodeList('Source nodes', relativesOf(kernel, entry).nodes) :
                  section('Source nodes', [nameColumn((name) => name)], kernel.origins),
    codeOf(kernel),
  ];
}

function stepDetails(step, library, entry) {
  // A kernel's loops know its buffers by their positions.
  const buffers = step.kernel ? step.passes : unique([...step.reads, ...step.writes]);
  const rows = buffers.map((buffer, position) => ({buffer, position, type: buffer.type}));
  const [reads, writes] = [new Set(step.reads), new Set(step.writes)];
  const useOf =
      (buffer) => [reads.has(buffer) && 'reads', writes.has(buffer) && 'writes'].filter(Boolean);
  return [
    facts(
        step.kernel && ['kernel', link(step.kernel)],
        step.depth > 0 && ['inside', 'a loop or a branch'],
        ...measuredFacts(step.measured, library),
        step.kernel && !step.measured && entry === library.profiled &&
            ['time', 'not launched in the profiled call']),
    nodeList('Source nodes', nodesOf(step, entry)),
    section(
        'Buffers',
        [
          {
            cell: ({
              buffer,
              position
            }) => [step.kernel && named(`b${position} `), faint(useOf(buffer).join(', '))]
          },
          nameColumn(({buffer}) => buffer.name),
          typeColumn,
        ],
        rows, (row) => row.buffer),
    step.kernel && codeOf(step.kernel),
  ];
}

function nodeDetails(node) {
  const isFolded = node.kind === 'operator' && node.steps.length === 0;
  return [
    facts(
        ['from', node.origin?.detail && named(node.origin.detail)],
        ['result', node.type && named(node.type.text)],
        node.depth > 0 && ['inside', 'a loop or a branch']),
    isFolded &&
        html(
            'p', {class: 'faint'}, 'No launch names this node: it became indexing, ',
            'was folded into weights, or was merged with another.'),
    stepList('Fused into', node.steps),
    section(
        'Inputs', [nameColumn((input) => input.node.name), typeColumn], node.inputs,
        (input) => input.node),
    section('Weights', [nameColumn((each) => each.name), typeColumn], node.parameters),
    nodeList('Used by', node.users),
    section('Primitives', [nameColumn((each) => each.name), typeColumn], node.primitives),
  ];
}

function bufferDetails(buffer, library, {sizes}) {
  const place = buffer.home === 'workspace' ?
      `workspace, at ${count(sizes.values[buffer.offset])}` :
      buffer.home === 'arena' ? `arena, block ${buffer.block}` :
      buffer.home === 'prepared' ? 'weights, folded or packed at compile time' :
                                   buffer.home;
  return [
    facts(
        ['type', named(buffer.type.text)],
        [
          'size', `[${sizes.shapeOf(buffer.type).join(', ')}], ${bytes(sizes.bytesOf(buffer.type))}`
        ],
        ['place', place],
        buffer.first <= buffer.last && ['live', `steps ${buffer.first} to ${buffer.last}`]),
    stepList('Written by', buffer.writers),
    stepList('Read by', buffer.readers),
  ];
}

function detailsOf(item, library, entry) {
  const describe =
      {kernel: kernelDetails, step: stepDetails, node: nodeDetails, buffer: bufferDetails};
  return [
    html(
        'button',
        {class: 'close', title: 'Close', 'aria-label': 'Close', click: () => select(null)}, '×'),
    entry.steps &&
        html('button', {class: 'close to-graph', click: () => openView('graph')}, 'In the graph'),
    faint(item.what === 'step' ? `step ${item.number}` : item.what),
    html('h2', {}, tail(item.name, LONGEST_TEXT)),
    describe[item.what](item, library, entry),
  ];
}
