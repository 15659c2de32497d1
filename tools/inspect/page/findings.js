// Says what limits a kernel, and what stands out in a library and its profile.

const NEAR_PEAK = 0.5;          // of the roof
const SHORT_LAUNCH_MS = 0.002;  // reading the clock and starting the kernel are then much of it
const NOTABLE_SHARE = 0.1;      // of a call's time
const BUSY_RATIO = 1.25;        // the median of a launch leaves out interruptions that a call's has

// `work` has the `launches`, `ms`, `flops` and `bytes` of a kernel or of a step.
const gflopsOf = (work) => (work.ms > 0 ? work.flops / work.ms / 1e6 : 0);
const gbPerSecondOf = (work) => (work.ms > 0 ? work.bytes / work.ms / 1e6 : 0);
const hasPeaks = (profile) => profile?.peak_gflops > 0 && profile.peak_gb_per_s > 0;

function sharesOfPeaks(work, profile) {
  return {
    arithmetic: gflopsOf(work) / profile.peak_gflops,
    memory: gbPerSecondOf(work) / profile.peak_gb_per_s
  };
}

const shareOfRoof = (work, profile) => Math.max(...Object.values(sharesOfPeaks(work, profile)));
const timeOverRoof = (work, profile) => work.ms * Math.max(1 - shareOfRoof(work, profile), 0);

function limitOf(work, profile) {
  const {arithmetic, memory} = sharesOfPeaks(work, profile);
  if (arithmetic >= NEAR_PEAK) return 'arithmetic';
  if (work.ms / work.launches < SHORT_LAUNCH_MS) return 'overhead';
  return memory >= NEAR_PEAK ? 'memory' : 'neither';
}

// For each limit: what it means, a remedy, and perhaps one by quantizing.
const ADVICE = {
  arithmetic: [
    'is in kernels that reach over half of the arithmetic peak',
    'More threads or a lower --precision can shorten it.', 'So can --quantize int8.'
  ],
  memory: [
    'is in kernels that move data at over half of the speed of main memory',
    'If that data is weights, a larger batch spreads its cost.', '--quantize makes them smaller.'
  ],
  overhead: [
    `is in launches of under ${time(SHORT_LAUNCH_MS)}, which the profile itself slows`,
    'A larger batch spreads their cost; tensmith bench gives the true latency.'
  ],
  neither: [
    'is in kernels that stay under half of both peaks',
    'Look for small or odd sizes, costly functions and strided accesses in their loops.'
  ],
};

const canQuantize = ({quantization, options}) =>
    !quantization && !options?.train && !options?.vjp?.length;

function someOf(kernels) {
  const links = kernels.slice(0, 3).map((kernel, i) => [i > 0 && ', ', link(kernel)]);
  return [links, kernels.length > 3 && ` and ${count(kernels.length - 3)} more`];
}

function findingsOfProfile(library) {
  const {profile, totalMs} = library;
  const kernels = slowestKernels(library);
  if (kernels.length === 0) return [['The profiled call launched no kernel.']];
  const shareOf = (some) => sum(some, (kernel) => kernel.measured.ms) / totalMs;
  const strong = (share) => html('b', {}, percent(share));
  const found = [[
    strong(shareOf([kernels[0]])), ' of the time is in the slowest kernel, ', link(kernels[0]),
    ` (${counted(kernels[0].measured.launches, 'launch', 'launches')}).`
  ]];
  if (profile.median_ms > totalMs * BUSY_RATIO) {
    found.unshift([
      `The kernels add up to ${time(totalMs)}, and the call took ${time(profile.median_ms)}. `,
      'The machine was probably busy, so measure again.'
    ]);
  }
  if (hasPeaks(profile)) {
    const groups = [...groupBy(kernels, (kernel) => limitOf(kernel.measured, profile))];
    for (const [limit, some] of groups.sort((a, b) => shareOf(b[1]) - shareOf(a[1]))) {
      if (shareOf(some) < NOTABLE_SHARE) continue;
      const [meaning, remedy, byQuantizing] = ADVICE[limit];
      found.push([
        strong(shareOf(some)), ` ${meaning}: `, someOf(some), `. ${remedy} `,
        canQuantize(library.report) && byQuantizing
      ]);
    }
  } else {
    found.push(['On a GPU, each kernel\'s time includes its launch and a wait for it.']);
  }
  const movers = kernels.filter((kernel) => kernel.kind === 'map' && kernel.measured.flops === 0);
  if (shareOf(movers) >= NOTABLE_SHARE) {
    found.push([
      strong(shareOf(movers)), ' is in kernels that compute no float, such as copies, ',
      'transposes and casts: ', someOf(movers)
    ]);
  }
  if (profile.outside_kernels_ms / totalMs >= NOTABLE_SHARE) {
    found.push([
      strong(profile.outside_kernels_ms / totalMs),
      ' is outside the kernels: in checks, copies between buffers, and reading the clock.'
    ]);
  }
  return found;
}

function findingsOfLibrary(library, entry) {
  const found = [];
  const {symbols, waits = {}} = entry.report;
  if (symbols.length > 0) {
    found.push([
      'The code serves any ', named(symbols.map((symbol) => symbol.name).join(', ')),
      ' in range. Fixing a size with --dim lets the compiler fit its loops to it.'
    ]);
  }
  const kernels = kernelsOf(library, entry);
  const onHost = kernels.filter((kernel) => kernel.on_host);
  if (onHost.length > 0)
    found.push(['These run on the CPU, while the GPU waits: ', someOf(onHost)]);
  const spilling =
      kernels.filter((kernel) => kernel.functions?.some((each) => each.spill_bytes > 0));
  if (spilling.length > 0) found.push(['These spill registers to memory: ', someOf(spilling)]);
  const reasons = Object.entries(waits).filter(([, steps]) => steps > 0);
  if (reasons.length > 0) {
    const list = reasons.map(([reason, steps]) => `${reason.replace('_', ' ')} (${steps})`);
    found.push([`A call waits for the GPU for its ${list.join(', ')}.`]);
  }
  return found;
}
