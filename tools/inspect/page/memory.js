// The view of the memory plan: where each temporary lies, and from which step to which.

const PLAN = {
  height: 380,
  axis: 70,
  top: 20,
  bottom: 36,
  right: 16,
  mostZoom: 64
};
const MOST_SIZE_FIELDS = 24;

// The arena's blocks are drawn above the workspace, each as large as its largest buffer.
function planOf(entry) {
  const {sizes, steps} = entry;
  const blocks =
      entry.buffers.filter((buffer) => buffer.first <= buffer.last)
          .map(
              (buffer) => (
                  {buffer, size: sizes.bytesOf(buffer.type), offset: sizes.values[buffer.offset]}));
  const workspace = sizes.values[entry.workspace];
  let total = workspace;
  const inArena = blocks.filter(({buffer}) => buffer.home === 'arena');
  for (const sharing of groupBy(inArena, ({buffer}) => buffer.block).values()) {
    sharing.forEach((block) => (block.offset = total));
    total += largest(sharing, (block) => block.size);
  }
  const live = new Float64Array(steps.length + 1);
  for (const {buffer, size} of blocks) {
    live[buffer.first] += size;
    live[buffer.last + 1] -= size;
  }
  let peak = 0;
  for (let step = 1; step < steps.length; ++step) {
    live[step] += live[step - 1];
    if (live[step] > live[peak]) peak = step;
  }
  return {blocks, workspace, total, live: live.subarray(0, -1), peak};
}

// Multiples of a power of `base` from 0 to `end`, at most `most` of them.
function ticksTo(end, most, base) {
  let step = base ** Math.floor(Math.log(Math.max(end / most, 1)) / Math.log(base));
  step *= [1, 2, 5, 10].find((factor) => end / (step * factor) <= most) ?? 1;
  return Array.from({length: Math.floor(end / step) + 1}, (_, i) => i * step);
}

function drawPlan({blocks, workspace, total, live, peak}, width) {
  const {height, axis, top, bottom, right} = PLAN;
  const x = (step) => 4 + (step / live.length) * (width - right - 4);
  const y = (offset) => height - bottom - (offset / total) * (height - bottom - top);
  const offsets = ticksTo(total, 8, 2);
  const offsetAxis = svg(
      'svg', {class: 'chart', width: axis, height},
      offsets.map(
          (tick) => svg('text', {x: axis - 6, y: y(tick) + 4, 'text-anchor': 'end'}, bytes(tick))));
  const elements = new Map(blocks.map(({ buffer, size, offset }) => [buffer,
    svg('rect', { class: `block ${buffer.writers[0]?.color ?? 'other'}`, click: () => select(buffer),
                  x: x(buffer.first), width: x(buffer.last + 1) - x(buffer.first),
                  y: y(offset + size), height: Math.max(y(0) - y(size), 1) },
        svg('title', {}, `${buffer.type.text}, ${bytes(size)}\n${tail(buffer.writers[0]?.nodeNames[0] ?? '', 200)}`))]));
  const outline = [...live].map((size, step) => `V${y(size)}H${x(step + 1)}`).join('');
  const isLate = peak > live.length / 2;
  const chart =
      svg('svg', {class: 'chart', width, height},
          offsets.map((tick) => svg('path', {class: 'grid', d: `M0 ${y(tick)}H${width - right}`})),
          ticksTo(live.length - 1, width / 80, 10)
              .map(
                  (step) =>
                      svg('text', {
                        x: x(step + 0.5),
                        y: height - bottom + 15,
                        'text-anchor': step ? 'middle' : null
                      },
                          step)),
          svg('text', {x: x(0), y: height - 4}, 'step'), [...elements.values()],
          total > workspace &&
              [
                svg('path', {class: 'peak', d: `M0 ${y(workspace)}H${width - right}`}),
                svg('text', {x: x(0), y: y(workspace) - 5}, 'arena')
              ],
          svg('path', {class: 'live', d: `M${x(0)} ${y(0)}${outline}`}),
          svg('path', {class: 'peak', d: `M${x(peak + 0.5)} 4V${y(0)}`}),
          svg('text',
              {x: x(peak + 0.5) + (isLate ? -6 : 6), y: 13, 'text-anchor': isLate ? 'end' : null},
              `peak: ${bytes(live[peak])}`));
  return {offsetAxis, chart, elements};
}

function bufferTable(buffers, {sizes}, isPlanned) {
  const sizeOf = (buffer) => sizes.bytesOf(buffer.type);
  return table(
      [
        isPlanned ? {
          title: 'written by',
          class: 'wide path',
          cell: ({writers: [step]}) => step && named(step.nodeNames[0] ?? step.name)
        } :
                    {title: 'tensor', class: 'wide path', cell: (buffer) => named(buffer.name)},
        !isPlanned && {title: 'held as', cell: (buffer) => buffer.home},
        {title: 'type', cell: (buffer) => named(brief(buffer.type.text, 34))},
        isPlanned && {title: 'steps', class: 'number', cell: ({first, last}) => `${first}–${last}`},
        numbers('size', sizeOf, bytes),
      ],
      [...buffers].sort((a, b) => sizeOf(b) - sizeOf(a)),
      {item: (buffer) => buffer, shown: SHORT_TABLE});
}

function sizeFields({sizes}) {
  const fieldOf = (symbol) => {
    const source = faint(` ${symbol.source}`);
    const change = ({target}) => {
      if (Number.isSafeInteger(target.valueAsNumber)) sizes.set(symbol, target.valueAsNumber);
      target.value = symbol.value;
      source.textContent = ` ${symbol.source}`;
      showNewSizes();
    };
    return html(
        'label', {}, named(tail(symbol.name, 40)),
        html('input', {type: 'number', value: symbol.value, change}), source);
  };
  return sizes.symbols.size > 0 &&
      html('div', {class: 'bar'}, html('b', {}, 'Sizes'),
           [...sizes.symbols.values()].slice(0, MOST_SIZE_FIELDS).map(fieldOf));
}

function memoryView(library, entry) {
  const [top, tables] = [html('div'), html('div', {class: 'columns'})];
  const [scroller, frame] = [html('div'), html('div', {class: 'plan'})];
  const key = html('span', {class: 'bar'});
  let plan, drawn, chosen;
  let zoom = 1;
  const markChosen = () => drawn?.elements.forEach(
      (element, buffer) => element.classList.toggle('chosen', buffer === chosen));
  function draw() {
    if (frame.clientWidth === 0) return;
    if (!(plan.total > 0 && plan.total < Infinity)) {
      return replace(frame, faint('A call needs no temporary memory at these sizes.'));
    }
    const middle = (scroller.scrollLeft + scroller.clientWidth / 2) / scroller.scrollWidth || 0;
    drawn = drawPlan(plan, (frame.clientWidth - PLAN.axis) * zoom);
    replace(frame, drawn.offsetAxis, replace(scroller, drawn.chart));
    scroller.scrollLeft = middle * scroller.scrollWidth - scroller.clientWidth / 2;
    markChosen();
  }
  function resize() {
    plan = planOf(entry);
    const {blocks, workspace, total, live, peak} = plan;
    const held = entry.buffers.filter((buffer) => buffer.first == null);
    const bytesIn = (...homes) => bytes(
        sum(held.filter((buffer) => homes.includes(buffer.home)),
            (buffer) => entry.sizes.bytesOf(buffer.type)));
    replace(
        top,
        figures(
            ['Workspace', bytes(workspace), counted(blocks.length, 'temporary', 'temporaries')],
            total > workspace &&
                ['Arena', bytes(total - workspace), 'for sizes that depend on data'],
            total > 0 &&
                ['Live at the peak', bytes(live[peak]), link(entry.steps[peak], `step ${peak}`)],
            ['Inputs, outputs and state', bytesIn('input', 'output', 'state')],
            ['Weights read', bytesIn('parameter', 'prepared', 'literal')]));
    const atPeak =
        blocks.map(({buffer}) => buffer).filter(({first, last}) => first <= peak && peak <= last);
    replace(
        tables, total > 0 && card('What makes the peak', bufferTable(atPeak, entry, true)),
        card('Outside the workspace', bufferTable(held, entry, false)));
    replace(key, legend(blocks.flatMap(({buffer}) => buffer.writers.slice(0, 1))));
    draw();
  }
  const zoomBy = (factor) => () => draw((zoom = clamp(zoom * factor, 1, PLAN.mostZoom)));
  let width = 0;
  new ResizeObserver(() => {
    if (frame.clientWidth !== width) requestAnimationFrame(draw);
    width = frame.clientWidth;
  }).observe(frame);
  resize();
  return {
    children: [
      sizeFields(entry),
      top,
      card(
          'Offset against step', frame,
          html(
              'div', {class: 'bar'}, key, signButton('−', 'Zoom out', zoomBy(0.5)),
              signButton('+', 'Zoom in', zoomBy(2)),
              faint(
                  'A box is a temporary, in the color of the kernel that writes it. The line is the total that is live.'))),
      tables,
    ],
    show: (item) => markChosen((chosen = item)),
    resize,
  };
}
