// Puts the page together, and holds what the reader has chosen.
//
// A view is made when it is first opened. It has `children`, and may have `show(item)`, for a new
// selection, and `resize()`, for new values of the sizes; without that, it is made anew.

const VIEWS = [
  {id: 'summary', title: 'Summary', make: summaryView},
  {id: 'graph', title: 'Graph', make: graphView, needsExplanation: true},
  {id: 'kernels', title: 'Kernels', make: kernelView},
  {id: 'memory', title: 'Memory', make: memoryView, needsExplanation: true},
];

const page = {
  library: null,
  entry: null,
  selected: null,
  views: new Map(),
  current: VIEWS[0]
};
const part = (id) => document.getElementById(id);
const viewTabs = tabs(VIEWS.map((view) => view.title), (position) => showView(VIEWS[position]));

function openView(id) {
  viewTabs.open(Math.max(VIEWS.findIndex((view) => view.id === id), 0));
}

function showView(kind) {
  const {library, entry, views} = page;
  page.current = kind;
  if (!views.has(kind)) {
    const view = kind.needsExplanation && !entry.steps ? {children: library.notes.map(note)} :
                                                         kind.make(library, entry);
    view.element = html('div', {id: kind.id, class: 'view'}, view.children);
    part('views').append(view.element);
    views.set(kind, view);
  }
  views.forEach((view, own) => (view.element.hidden = own !== kind));
  views.get(kind).show?.(page.selected);
}

// Null selects nothing.
function select(item) {
  page.selected = item;
  const panel = replace(part('details'), item && detailsOf(item, page.library, page.entry));
  panel.hidden = !item;
  panel.scrollTop = 0;
  page.views.get(page.current)?.show?.(item);
}

function showNewSizes() {
  for (const [kind, view] of page.views) {
    if (view.resize) {
      view.resize();
    } else {
      view.element.remove();
      page.views.delete(kind);
    }
  }
  select(page.selected);
}

function showEntry(entry) {
  page.entry = entry;
  page.views.clear();
  replace(part('views'));
  select(null);
  openView(page.current.id);
}

async function start() {
  const library = (page.library = await readLibrary());
  const {entries, report} = library;
  document.title = `${library.name} – tensmith`;
  part('title').textContent = library.name;
  part('subtitle').textContent = [
    report.source, report.target, report.quantization?.mode ?? report.precision
  ].filter(Boolean).join(' · ');
  replace(part('tabs'), viewTabs.buttons);

  const first = library.profiled ?? entries[0];
  const chooser = fill(
      part('entry'), {change: () => showEntry(entries[chooser.selectedIndex])},
      entries.map((entry) => html('option', {}, entry.name)));
  chooser.selectedIndex = entries.indexOf(first);
  chooser.hidden = entries.length < 2;
  addEventListener('keydown', (event) => event.key === 'Escape' && select(null));
  page.current = VIEWS.find((view) => `#${view.id}` === location.hash) ?? VIEWS[0];
  showEntry(first);
}

start().catch((error) => {
  replace(part('views'), note(`The page cannot be shown: ${error.message}`));
  throw error;
});
