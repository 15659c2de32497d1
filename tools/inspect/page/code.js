// Shows a kernel's code: its loops, and the instructions that the library holds.

// Gives the [first, last] lines of the loops that hold no other. Such a loop ends in a branch back
// to its start, and its other branches go forwards, to within it or to just after it.
function innermostLoops(lines) {
  const positions = new Map(lines.map((line, i) => [line.slice(0, line.indexOf('\t')), i]));
  const targets = lines.map(
      (line) => positions.get(/\t(?:j\w+|b|b\.\w+|[ct]bn?z) .*?0x([0-9a-f]+)$/.exec(line)?.[1]));
  const loops = [];
  let previous = -1;  // the last branch backwards
  targets.forEach((first, last) => {
    if (!(first <= last)) return;
    if (first > previous && !targets.slice(first, last).some((target) => target > last + 1)) {
      loops.push([first, last]);
    }
    previous = last;
  });
  return loops;
}

function machineCode(text) {
  const lines = text.trimEnd().split('\n');
  const linesOf = (first, end) => lines.slice(first, end).map((line) => line + '\n').join('');
  const listing = html('pre');
  let next = 0;
  const loops = innermostLoops(lines).map(([first, last]) => {
    const mark = html('mark', {}, linesOf(first, last + 1));
    listing.append(linesOf(next, first), mark);
    next = last + 1;
    return {mark, length: last + 1 - first};
  });
  listing.append(linesOf(next));
  let current = -1;
  const status = faint();
  const click = () => {
    current = (current + 1) % loops.length;
    listing.scrollTop +=
        loops[current].mark.getBoundingClientRect().top - listing.getBoundingClientRect().top;
    status.textContent = `loop ${current + 1} has ${loops[current].length}`;
  };
  return [
    html(
        'p', {class: 'bar'}, faint(counted(lines.length, 'instruction')),
        loops.length > 0 &&
            html('button', {click}, `Next of ${counted(loops.length, 'inner loop')}`),
        status),
    listing
  ];
}

let lastForm = null;  // the reader's choice lasts from kernel to kernel

function codeOf(kernel) {
  const [machine, ptx] = [`machine-code-${kernel.number}`, `ptx-${kernel.number}`];
  const forms = [
    kernel.loops && ['Loops', async () => html('pre', {}, kernel.loops)],
    document.getElementById(machine) &&
        ['Machine code', async () => machineCode(await unpack(machine))],
    document.getElementById(ptx) && ['PTX', async () => html('pre', {}, await unpack(ptx))],
  ].filter(Boolean);
  const isStripped = !document.getElementById(machine) && !document.getElementById(ptx);
  const remark = isStripped &&
      html('p', {class: 'faint'},
           'No instructions were found for it. A stripped library has no symbols to find them by.');
  if (forms.length === 0) return remark;
  const frame = html('div');
  const {buttons, open} = tabs(forms.map(([title]) => title), async (position) => {
    const own = html('div', {class: 'code'});
    replace(frame, own);
    replace(own, await forms[position][1]());
  });
  buttons.forEach(
      (button) => button.addEventListener('click', () => (lastForm = button.textContent)));
  open(Math.max(forms.findIndex(([title]) => title === lastForm), 0));
  return [html('nav', {}, buttons), frame, remark];
}
