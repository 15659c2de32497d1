// The first view: the main figures, what stands out, and where the time goes.

const SHORT_TABLE = 10;

const typeOf = (tensor) => `${tensor.dtype}[${tensor.shape.join(', ')}]`;

function mainFigures(library, entry) {
  const {profile, report} = library;
  const isProfiled = entry === library.profiled;
  const fixed = entry.report.workspace_bytes;
  const workspace = typeof fixed === 'number' ? [bytes(fixed)] :
      entry.sizes ? [bytes(entry.sizes.values[entry.workspace]), entry.sizes.describe()] :
                    ['dynamic', head(fixed, 120)];
  const work =
      isProfiled && {ms: profile.median_ms, flops: sum(profile.kernels, (row) => row.flops)};
  const nodes = entry.nodes?.filter((node) => !isPort(node)).length;
  return figures(
      isProfiled &&
          [
            'Call', time(profile.median_ms),
            `median of ${count(profile.runs)}` +
                (report.device === 'cuda' ? '' : `, on ${counted(profile.threads, 'thread')}`)
          ],
      isProfiled &&
          [
            'Arithmetic', flops(work.flops),
            `${rounded(gflopsOf(work))} GFLOP/s` +
                (hasPeaks(profile) ? `, ${percent(gflopsOf(work) / profile.peak_gflops)} of peak` :
                                     '')
          ],
      [
        'Launches', count(entry.report.launches),
        `of ${counted(kernelsOf(library, entry).length, 'kernel')}` +
            (nodes == null ? '' : `, from ${counted(nodes, 'node')}`)
      ],
      ['Weights', bytes(report.weight_bytes), counted(report.parameters.length, 'parameter')],
      ['Workspace', ...workspace]);
}

// A launch counts for the module of its first node. Layers that differ only in a number are one.
function partsCard(library, entry) {
  const isOnnx = (entry.report.source ?? library.report.source) === 'onnx';
  const partOf = ({origins: [origin], name}) =>
      (origin ? (!isOnnx && origin.detail.split(', ')[0]) || origin.name : name)
          .replace(/\b\d+\b|(?<=_)\d+/g, '*');
  const parts = [...groupBy(entry.steps.filter((step) => step.measured), partOf)].map(
      ([name, steps]) => ({name, steps, ms: sum(steps, (step) => step.measured.ms)}));
  const slowest = ({steps}) => steps.reduce((a, b) => (b.measured.ms > a.measured.ms ? b : a));
  return card(
      'Time by part of the model',
      table(
          [
            {
              title: 'first node of the launch',
              class: 'wide path',
              cell: (part) => named(part.name)
            },
            numbers(
                'launches', (part) => Math.round(sum(part.steps, (step) => step.measured.launches)),
                count),
            numbers('time', (part) => part.ms, time),
            numbers('share', (part) => part.ms / library.totalMs, meter),
          ],
          parts.sort((a, b) => b.ms - a.ms), {item: slowest, shown: SHORT_TABLE}));
}

function signatureCard(library, entry) {
  const {report} = library;
  const roles = [
    ['input', entry.report.inputs], ['optional input', report.optional_inputs ?? []],
    ['output', entry.report.outputs], ['state', report.state]
  ];
  const profiled = entry === library.profiled ? library.profile.inputs : [];
  const shapes =
      new Map(profiled.map(({name, shape}) => [name, `profiled at [${shape.join(', ')}]`]));
  return card(
      'Signature',
      table(
          [
            {cell: ({role}) => faint(role)},
            {class: 'wide', cell: ({tensor}) => named(tensor.name)},
            {cell: ({tensor}) => named(head(typeOf(tensor), 60))},
            {cell: ({role, tensor}) => faint(role === 'input' && shapes.get(tensor.name))},
          ],
          roles.flatMap(([role, tensors]) => tensors.map((tensor) => ({role, tensor}))),
          {shown: SHORT_TABLE}));
}

function libraryCard({report}) {
  const options = Object.entries(report.options ?? {})
                      .filter(
                          ([key, value]) => key !== 'precision' &&
                              (Array.isArray(value) ? value.length > 0 : value));
  const schemes = [...groupBy(report.quantization?.layers ?? [], (layer) => layer.scheme)];
  return card(
      'Library',
      facts(
          ['source', report.source], ['target', report.target],
          ['features', report.features.join(', ')], ['precision', report.precision],
          ['quantization', report.quantization?.mode],
          ['layers', schemes.map(([scheme, layers]) => `${layers.length} ${scheme}`).join(', ')],
          ...options.map(([key, value]) => [key, named([value].flat().join(', '))])));
}

function summaryView(library, entry) {
  const isProfiled = entry === library.profiled;
  const found =
      [...(isProfiled ? findingsOfProfile(library) : []), ...findingsOfLibrary(library, entry)];
  if (!library.profile) {
    found.push([
      'For times and a roofline chart, run ', named('tensmith profile LIBRARY --html FILE'), '.'
    ]);
  } else if (!isProfiled) {
    found.push(['The profile is of the entry point ', named(library.profiled.name), '.']);
  }
  const columns = (...cards) => html('div', {class: 'columns'}, cards);
  const slowest = isProfiled &&
      card('Slowest kernels',
           kernelTable(library, entry, slowestKernels(library), {isBrief: true}));
  return {
    children: [
      library.notes.map(note),
      mainFigures(library, entry),
      found.length > 0 &&
          card(
              'Findings',
              html('ul', {class: 'findings'}, found.map((parts) => html('li', {}, parts)))),
      isProfiled && columns(slowest, rooflineCard(library)),
      isProfiled && entry.steps && partsCard(library, entry),
      columns(signatureCard(library, entry), libraryCard(library)),
    ],
  };
}
