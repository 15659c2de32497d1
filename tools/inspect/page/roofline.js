// The roofline chart: each kernel's speed against its arithmetic per byte, under the machine's
// peaks.

const ROOFLINE = {
  width: 640,
  height: 380,
  left: 52,
  right: 14,
  top: 14,
  bottom: 42
};

// Spans whole powers of ten around the values.
function logarithmicAxis(values, from, to) {
  const powers = values.map(Math.log10).filter(Number.isFinite);
  const low = Math.floor(smallest(powers, Number));
  const high = Math.max(Math.ceil(largest(powers, Number, low)), low + 1);
  const every = Math.ceil((high - low) / 10);
  const ticks =
      Array.from({length: Math.floor((high - low) / every) + 1}, (_, i) => 10 ** (low + i * every));
  const place = (value) => from + ((Math.log10(value) - low) / (high - low)) * (to - from);
  return Object.assign(place, {ticks, low: 10 ** low, high: 10 ** high});
}

function rooflineCard(library) {
  const {profile, totalMs} = library;
  const {width, height, left, right, top, bottom} = ROOFLINE;
  const all = slowestKernels(library);
  const kernels =
      all.filter(({measured}) => measured.flops > 0 && measured.bytes > 0 && measured.ms > 0);
  const intensityOf = ({measured}) => measured.flops / measured.bytes;
  const {peak_gflops: peak, peak_gb_per_s: bandwidth} = profile;
  const isRoofed = hasPeaks(profile);
  if (kernels.length === 0)
    return card('Roofline', faint('No kernel of this call computes a float.'));

  const ridge = peak / bandwidth;
  const x = logarithmicAxis(
      [...kernels.map(intensityOf), ...(isRoofed ? [ridge / 4, ridge * 4] : [])], left,
      width - right);
  const y = logarithmicAxis(
      [
        ...kernels.map(({measured}) => gflopsOf(measured)),
        ...(isRoofed ? [peak * 1.3, peak / 4] : [])
      ],
      height - bottom, top);
  const label = (attributes, text) => svg('text', {'text-anchor': 'middle', ...attributes}, text);
  const grid = [
    x.ticks.map(
        (tick) =>
            [svg('path', {class: 'grid', d: `M${x(tick)} ${top}V${height - bottom}`}),
             label({x: x(tick), y: height - bottom + 15}, rounded(tick))]),
    y.ticks.map(
        (tick) =>
            [svg('path', {class: 'grid', d: `M${left} ${y(tick)}H${width - right}`}),
             label({x: left - 6, y: y(tick) + 4, 'text-anchor': 'end'}, rounded(tick))]),
    label({x: (left + width) / 2, y: height - 6}, 'FLOP per byte'),
    label({transform: `translate(12 ${(height - bottom) / 2}) rotate(-90)`}, 'GFLOP/s'),
  ];
  const start = Math.max(x.low, y.low / bandwidth);
  const roof = isRoofed && [
    svg('path', {
      class: 'roof',
      d: `M${x(start)} ${y(start * bandwidth)}L${x(ridge)} ${y(peak)}H${width - right}`
    }),
    label(
        {x: left + 8, y: top + 16, 'text-anchor': 'start'},
        `The roof is ${rounded(peak)} GFLOP/s and ${rounded(bandwidth)} GB/s`),
  ];
  const points = kernels.map((kernel) => {
    const {measured} = kernel;
    return svg(
        'circle', {
          class: `point ${kernel.color}`,
          click: () => select(kernel),
          cx: x(intensityOf(kernel)),
          cy: y(gflopsOf(measured)),
          r: 3 + 20 * Math.sqrt(measured.ms / totalMs)
        },
        svg('title', {},
            `${kernel.name}\n${time(measured.ms)}, ${percent(measured.ms / totalMs)}\n` +
                `${rounded(gflopsOf(measured))} GFLOP/s, ${
                    rounded(gbPerSecondOf(measured))} GB/s`));
  });
  const leftOut = all.length - kernels.length;
  return card(
      'Roofline',
      svg('svg', {class: 'chart roofline', viewBox: `0 0 ${width} ${height}`}, grid, roof, points),
      html('div', {class: 'bar'}, legend(kernels)),
      html(
          'p', {class: 'faint'}, 'A larger circle takes more time. ',
          isRoofed ?
              'A kernel can lie above the roof if its data is in the cache, or if it multiplies integers or bf16. ' :
              'No peaks are measured on a GPU, so there is no roof. ',
          leftOut > 0 && `Not shown: ${counted(leftOut, 'kernel')} without float arithmetic.`));
}

const legend = (items) => unique(items.map((item) => item.color)).map((color) => dot(color, color));
