// Reads the page's data into linked items: kernels, and each entry point's nodes, steps and
// buffers. docs/artifact.md describes the report and the explanation, and docs/inspecting.md the
// profile.

// The text of a block that page.cpp has written; null if there is none.
async function unpack(id) {
  const block = document.getElementById(id);
  if (!block) return null;
  const binary = atob(block.textContent);
  const packed = new Uint8Array(binary.length).map((_, i) => binary.charCodeAt(i));
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream('deflate'));
  return new Response(stream).text();
}

async function readLibrary() {
  const [about, report, explanation] =
      await Promise.all(['about', 'report', 'explanation'].map(unpack));
  const library = listKernels(JSON.parse(about), JSON.parse(report));
  try {
    if (explanation) addExplanation(library, JSON.parse(explanation));
    return library;
  } catch (error) {
    const bare = listKernels(JSON.parse(about), JSON.parse(report));
    bare.notes.push(
        `There are no graphs, loops or memory plan: the library's explanation is damaged (${
            error.message}).`);
    return bare;
  }
}

const colorOf = (kind) => ['product', 'reduce', 'map'].includes(kind) ? kind :
    kind === 'ordered'                                                ? 'reduce' :
                                                                        'other';

function listKernels({name, notes, profile}, report) {
  const rows = new Map(profile?.kernels.map((row) => [row.name, row]));
  const kernels = report.kernels.map((kernel, number) => ({
                                       ...kernel,
                                       what: 'kernel',
                                       number,
                                       color: colorOf(kernel.kind),
                                       measured: rows.get(kernel.name),
                                     }));
  // The forms for optional inputs are no entry points of their own.
  const own = report.optional_inputs?.length ? report.entries.slice(0, 1) : report.entries;
  const entries = own.map((entry) => ({name: entry.name, report: entry}));
  const profiled = profile && (entries[profile.entry ?? entryOf(profile, own)] ?? entries[0]);
  const totalMs = profile && sum(profile.kernels, (row) => row.ms) + profile.outside_kernels_ms;
  return {name, notes, profile, report, kernels, entries, profiled, totalMs};
}

// For a profile that does not tell: the first that takes its inputs.
function entryOf(profile, entries) {
  const names = (inputs) => JSON.stringify(inputs.map((input) => input.name));
  return entries.findIndex((entry) => names(entry.inputs) === names(profile.inputs));
}

function addExplanation(library, explanation) {
  const {texts} = explanation;
  const tables = {
    texts,
    types: explanation.types.map(([text, bits, ...shape]) => ({text: texts[text], bits, shape})),
    origins:
        explanation.origins.map(([name, detail]) => ({name: texts[name], detail: texts[detail]})),
  };
  explanation.kernels.forEach((text, number) => (library.kernels[number].loops = texts[text]));
  explanation.entries.forEach((fields, number) => {
    const entry = library.entries[number];
    const isProfiled = entry === library.profiled;
    entry.sizes = new Sizes(explanation, fields, isProfiled ? library.profile.inputs : null);
    entry.workspace = fields.workspace;
    entry.nodes = readNodes(fields.nodes, tables, entry.report.source ?? library.report.source);
    entry.buffers = fields.buffers.map((buffer, at) => readBuffer(buffer, at, tables));
    entry.steps = fields.steps.map((step, at) => readStep(step, at, entry, library, tables));
    entry.stepsByKernel = groupBy(entry.steps, (step) => step.kernel);
    linkNodesAndSteps(entry);
    if (isProfiled) shareOutTimes(entry);
  });
}

function readNodes(fields, {texts, types, origins}, source) {
  const typed = ([name, type]) => ({name: texts[name], type: types[type]});
  const nodes = [];
  for (const {kind, origin: position, depth, type, inputs, parameters, primitives} of fields) {
    const origin = origins[position];
    const node = {
      what: 'node',
      number: nodes.length,
      kind,
      origin,
      depth,
      type: types[type],
      users: [],
      steps: [],
      parameters: parameters.map(typed),
      primitives: primitives.map(typed),
      inputs: inputs.map(([from, given]) => ({node: nodes[from], type: types[given]})),
    };
    node.name = origin?.name || node.primitives[0]?.name || kind;
    // An ONNX node's detail is its operator, and a PyTorch node's its module and line.
    const [first, second] = kind !== 'operator' ? [kind, node.name] :
        source === 'onnx' && origin?.detail     ? [origin.detail, node.name] :
                                                  [node.name, origin?.detail ?? ''];
    Object.assign(node, {first, second});
    node.inputs.forEach((input) => input.node.users.push(node));
    nodes.push(node);
  }
  return nodes;
}

function readBuffer(fields, number, {texts, types}) {
  const name = texts[fields.name] || (fields.name == null ? `t${number}` : 'constant');
  return {...fields, what: 'buffer', name, type: types[fields.type], writers: [], readers: []};
}

function readStep(fields, number, {buffers}, {kernels}, {origins}) {
  const buffersAt = (positions = []) => positions.map((position) => buffers[position]);
  const kernel = fields.kind === 'launch' ? kernels[fields.kernel] : null;
  const step = {
    what: 'step',
    number,
    kind: fields.kind,
    depth: fields.depth,
    kernel,
    name: fields.kind === 'launch' ? kernel.name : fields.kind,
    color: kernel?.color ?? 'other',
    origins: fields.origins.map((position) => origins[position]),
    reads: buffersAt(fields.reads),
    writes: buffersAt(fields.writes),
    passes: buffersAt(fields.buffers),
  };
  step.nodeNames = unique(step.origins.map((origin) => origin.name));
  step.reads.forEach((buffer) => buffer.readers.push(step));
  step.writes.forEach((buffer) => buffer.writers.push(step));
  return step;
}

const isPort = (item) => ['input', 'state', 'output'].includes(item.kind ?? item.home);

// They meet at their origins. One origin can have many of both, as an optimizer's has, so an item
// refers to these shared lists, and is not linked to each of their items.
function linkNodesAndSteps(entry) {
  entry.nodesByOrigin = groupBy(entry.nodes.filter((node) => !isPort(node)), (node) => node.origin);
  const stepsByOrigin = new Map();
  for (const step of entry.steps) {
    for (const origin of new Set(step.origins)) {
      if (!stepsByOrigin.has(origin)) stepsByOrigin.set(origin, []);
      stepsByOrigin.get(origin).push(step);
    }
  }
  for (const [origin, nodes] of entry.nodesByOrigin) {
    for (const node of nodes) node.steps = stepsByOrigin.get(origin) ?? [];
  }
}

const nodesOf = (step, entry) =>
    unique(step.origins.flatMap((origin) => entry.nodesByOrigin.get(origin) ?? []))
        .sort((a, b) => a.number - b.number);

// Gives each launch that ran its place's figures. Launches of one kernel for the same nodes cannot
// be told apart, and get equal parts.
function shareOutTimes(entry) {
  const keyOf = (names) => JSON.stringify(names.map((name) => name.split('\0')[0]));
  for (const [kernel, steps] of entry.stepsByKernel) {
    if (!kernel?.measured) continue;
    const {places} = kernel.measured;
    const groups = groupBy(steps, (step) => (places ? keyOf(step.nodeNames) : 'all'));
    for (const place of places ?? [kernel.measured]) {
      const group = groups.get(places ? keyOf(place.nodes) : 'all') ?? [];
      const part = (key) => [key, place[key] / group.length];
      const measured = Object.fromEntries(['launches', 'ms', 'flops', 'bytes'].map(part));
      for (const step of group) step.measured = measured;
    }
  }
}
