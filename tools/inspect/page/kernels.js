// The table of kernels, and the view that holds it.

const slowestKernels = (library) => library.kernels.filter((kernel) => kernel.measured)
                                        .sort((a, b) => b.measured.ms - a.measured.ms);

// Those that the entry point launches, as far as the library tells; the slowest first.
function kernelsOf(library, entry) {
  const msOf = (kernel) =>
      (entry === library.profiled && kernel.measured ? kernel.measured.ms : -1);
  const isLaunched = (kernel) =>
      (entry.steps ? entry.stepsByKernel.has(kernel) : kernel.launches > 0);
  return library.kernels.filter((kernel) => isLaunched(kernel) || msOf(kernel) >= 0)
      .sort((a, b) => msOf(b) - msOf(a));
}

function describeNames(names) {
  const first = names.slice(0, 3).map((name) => tail(name, 80)).join(', ');
  return names.length > 3 ? `${first} and ${count(names.length - 3)} more` : first;
}

function kernelTable(library, entry, kernels, {isBrief = false} = {}) {
  const {profile, totalMs} = library;
  const isProfiled = entry === library.profiled;
  const isRoofed = isProfiled && hasPeaks(profile);
  // A kernel in a branch that was not taken has no figures.
  const measure = (title, figure, format, help) => ({
    ...numbers(title, (kernel) => (kernel.measured ? figure(kernel.measured) : -1), format, help),
    cell: (kernel) => (kernel.measured ? format(figure(kernel.measured)) : faint('–')),
  });
  const launchesOf = (kernel) => isProfiled ? kernel.measured?.launches ?? 0 :
      entry.steps                           ? entry.stepsByKernel.get(kernel).length :
                                              kernel.launches;
  return table(
      [
        {
          title: 'kernel',
          class: isBrief ? 'wide' : null,
          key: (kernel) => -kernel.number,
          cell: (kernel) => [dot(kernel.color), named(kernel.name)]
        },
        !isBrief && {title: 'kind', cell: (kernel) => kernel.kind},
        numbers('launches', launchesOf, count),
        isProfiled && measure('time', (work) => work.ms, time),
        isProfiled && measure('share', (work) => work.ms / totalMs, meter),
        isProfiled && !isBrief && measure('GFLOP/s', gflopsOf, rounded),
        isProfiled && !isBrief && measure('GB/s', gbPerSecondOf, rounded),
        isRoofed &&
            measure(
                'of roof', (work) => shareOfRoof(work, profile), percent,
                'The greater of its shares of the two peaks'),
        isRoofed && !isBrief &&
            measure(
                'to gain', (work) => timeOverRoof(work, profile), time,
                'The time that it would save at the roof'),
        isRoofed && {title: 'limit', cell: ({measured}) => measured && limitOf(measured, profile)},
        !isBrief &&
            {title: 'nodes', class: 'wide', cell: (kernel) => named(describeNames(kernel.origins))},
      ],
      kernels, {item: (kernel) => kernel, shown: isBrief ? 14 : ROWS_AT_ONCE});
}

function kernelView(library, entry) {
  const kernels = kernelsOf(library, entry);
  const rows = html('section', {class: 'card'}, kernelTable(library, entry, kernels));
  function input(event) {
    const text = event.target.value.toLowerCase();
    const matches = (kernel) => [kernel.name, kernel.kind, ...kernel.origins].some(
        (name) => name.toLowerCase().includes(text));
    replace(rows, kernelTable(library, entry, kernels.filter(matches)));
  }
  const filter = html('input', {type: 'search', placeholder: 'Filter by kernel or node', input});
  return {
    children: [
      html(
          'div', {class: 'bar'}, filter,
          faint('Layers of equal shape share a kernel. Click a row for its nodes and code.')),
      rows
    ],
  };
}
