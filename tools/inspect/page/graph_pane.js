// Draws one graph, with panning, zooming and an overview. Only the bands in sight have elements.
//
// A vertex has an `item`, its incoming `edges`, `lines` of text, and perhaps a `badge`, a `heat`
// from 0 to 1, a `color`, `isPort`, and a `caption()` for below it. An edge has `from` and `to`,
// and perhaps an `item`.

const ZOOM = {
  least: 0.08,
  most: 2.5,
  outlined: 0.16,
  readable: 0.45,
  first: 0.85,
  step: 1.3
};
const LAYOUT_SLICE_MS = 25;  // between chances for the browser to answer the reader
const OVERVIEW_ROWS = 300;
const DRAG_PIXELS = 4;

class GraphPane {
  constructor(title, summary, vertices) {
    this.vertices = orderVertices(vertices);
    this.byItem = new Map(vertices.map((vertex) => [vertex.item, vertex]));
    markFarEdges(this.vertices);
    this.bands = cutIntoBands(this.vertices);
    this.placed = 0;
    this.marks = {chosen: new Set(), linked: new Set(), found: new Set()};
    this.view = {x: 0, y: 0, zoom: ZOOM.first};  // the point in the middle
    this.wanted = this.vertices[0];              // to be shown once it has a place

    this.edgeLayer = svg('g');
    this.vertexLayer = svg('g');
    this.world = svg('g', {}, this.edgeLayer, this.vertexLayer);
    this.drawing = svg('svg', {class: 'drawing', tabindex: 0, 'aria-label': title}, this.world);
    this.summary = summary;
    this.status = faint();
    this.element = html(
        'section', {class: 'card pane'},
        html(
            'div', {class: 'bar'}, html('h2', {}, title), this.status,
            signButton('−', 'Zoom out', () => this.zoomBy(1 / ZOOM.step)),
            signButton('+', 'Zoom in', () => this.zoomBy(ZOOM.step)),
            signButton(
                '↔', 'Use the whole width, or share it',
                () => this.element.classList.toggle('alone'))),
        html('div', {class: 'stage'}, this.drawing, this.makeOverview()));
    this.listen();
    new ResizeObserver(() => this.draw()).observe(this.drawing);
    this.layOut();
  }

  async layOut() {
    const layouts = new Map();
    while (this.placed < this.bands.length) {
      await new Promise((resume) => setTimeout(resume));
      const end = performance.now() + LAYOUT_SLICE_MS;
      do {
        placeBand(this.bands[this.placed], this.bands[this.placed - 1], layouts);
      } while (++this.placed < this.bands.length && performance.now() < end);
      this.status.textContent =
          `laying out: ${Math.round((100 * this.placed) / this.bands.length)}%`;
      this.draw();
    }
    this.status.textContent = this.summary;
    this.element.dataset.complete = '';
  }

  // `name` is that of a set in `marks`.
  mark(name, items) {
    this.marks[name] = new Set(items);
    for (const band of this.bands) {
      if (band.elements) band.vertices.forEach((vertex) => this.applyMarks(vertex));
    }
  }

  applyMarks(vertex) {
    for (const [name, items] of Object.entries(this.marks)) {
      vertex.element.classList.toggle(name, items.has(vertex.item));
    }
  }

  reveal(item) {
    const vertex = this.byItem.get(item);
    if (!vertex || this.isInSight(vertex)) return;
    this.wanted = vertex;
    this.view.zoom = Math.max(this.view.zoom, ZOOM.readable);
    this.draw();
  }

  // Half of what is in sight, in the graph's units.
  reach() {
    const {width, height} = this.drawing.getBoundingClientRect();
    return {x: width / 2 / this.view.zoom, y: height / 2 / this.view.zoom};
  }

  isInSight(vertex) {
    const reach = this.reach();
    return !this.wanted && Math.abs(vertex.x - this.view.x) < reach.x - VERTEX.width / 4 &&
        Math.abs(vertex.y - this.view.y) < reach.y - VERTEX.height / 4;
  }

  // For labels that have changed.
  redraw() {
    this.bands.forEach((band) => this.erase(band));
    this.draw();
  }

  draw() {
    const {view} = this;
    const reach = this.reach();
    if (this.placed === 0 || reach.y === 0) return;
    if (this.wanted?.y != null) {
      Object.assign(view, {x: this.wanted.x, y: this.wanted.y});
      this.wanted = null;
    }
    const margin = reach.y - GAP.down;
    view.y = clamp(view.y, margin, Math.max(margin, this.bands[this.placed - 1].bottom - margin));

    const [top, bottom] = [view.y - reach.y, view.y + reach.y];
    const inSight = [];
    this.bands.slice(0, this.placed).forEach((band, i) => {
      // A band has the edges that end in it, which may start in the band above.
      if (band.bottom < top || (this.bands[i - 1] ?? band).top > bottom) return this.erase(band);
      if (!band.elements) this.drawBand(band);
      inSight.push(...band.vertices.filter(({y}) => y >= top && y <= bottom));
    });
    if (inSight.length > 0) {
      this.moveWindow(inSight[0].position, inSight.at(-1).position + 1);
      // A graph wanders sideways, and scrolling must not lose it.
      view.x = clamp(
          view.x, smallest(inSight, ({x}) => x) - reach.x,
          largest(inSight, ({x}) => x, -Infinity) + reach.x);
    }
    this.world.setAttribute(
        'transform', `scale(${view.zoom}) translate(${reach.x - view.x} ${reach.y - view.y})`);
    this.world.setAttribute(
        'class',
        view.zoom < ZOOM.outlined     ? 'outlined' :
            view.zoom < ZOOM.readable ? 'distant' :
                                        '');
  }

  erase(band) {
    band.elements?.forEach((element) => element.remove());
    band.elements = null;
  }

  drawBand(band) {
    band.elements = [
      svg('g', {}, band.vertices.map(drawEdgesInto)),
      svg('g', {}, band.vertices.map((vertex) => (vertex.element = drawVertex(vertex))))
    ];
    band.vertices.forEach((vertex) => this.applyMarks(vertex));
    this.edgeLayer.append(band.elements[0]);
    this.vertexLayer.append(band.elements[1]);
  }

  // A strip for the whole graph, in its order, which shows the heat and scrolls.
  makeOverview() {
    const heats = new Float64Array(Math.min(OVERVIEW_ROWS, this.vertices.length));
    for (const {position, heat = 0} of this.vertices) {
      const row = Math.floor((position * heats.length) / this.vertices.length);
      heats[row] = Math.max(heats[row], heat);
    }
    const height = 100 / heats.length;
    this.window = svg('rect', {class: 'window', width: '100%'});
    const strip =
        svg('svg', {class: 'overview'}, [...heats].map((heat, row) => heat > 0 && svg('rect', {
                                                                        class: 'heat',
                                                                        y: `${row * height}%`,
                                                                        height: `${height}%`,
                                                                        width: `${100 * heat}%`
                                                                      })),
            this.window);
    const scroll = (event) => {
      if (event.buttons !== 1) return;
      strip.setPointerCapture(event.pointerId);
      const box = strip.getBoundingClientRect();
      const position = Math.floor(((event.clientY - box.top) / box.height) * this.vertices.length);
      this.wanted = this.vertices[clamp(position, 0, this.vertices.length - 1)];
      this.draw();
    };
    return fill(strip, {pointerdown: scroll, pointermove: scroll}, []);
  }

  moveWindow(first, end) {
    const share = (position) => (100 * position) / this.vertices.length;
    fill(this.window, {y: `${share(first)}%`, height: `${Math.max(share(end - first), 1)}%`}, []);
  }

  // In pixels, like the point below, which counts from the middle and stays where it is.
  panBy(dx, dy) {
    this.view.x += dx / this.view.zoom;
    this.view.y += dy / this.view.zoom;
    this.wanted = null;
    this.draw();
  }

  zoomBy(factor, x = 0, y = 0) {
    const before = this.view.zoom;
    this.view.zoom = clamp(before * factor, ZOOM.least, ZOOM.most);
    const growth = this.view.zoom / before - 1;
    this.panBy(x * growth, y * growth);
  }

  listen() {
    const {drawing} = this;
    drawing.addEventListener('wheel', (event) => {
      event.preventDefault();
      const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : VERTEX.height / 2;
      const [dx, dy] = [event.deltaX * pixels, event.deltaY * pixels];
      if (!event.ctrlKey && !event.metaKey) return this.panBy(dx, dy);
      const box = drawing.getBoundingClientRect();
      this.zoomBy(
          clamp(Math.exp(-dy / 100), 1 / ZOOM.step, ZOOM.step),
          event.clientX - box.x - box.width / 2, event.clientY - box.y - box.height / 2);
    }, {passive: false});

    let held = null;
    drawing.addEventListener('pointerdown', (event) => (held = event));
    drawing.addEventListener('pointermove', (event) => {
      if (event.buttons !== 1) held = null;
      if (!held) return;
      const [dx, dy] = [held.clientX - event.clientX, held.clientY - event.clientY];
      if (!drawing.hasPointerCapture(event.pointerId) && Math.hypot(dx, dy) < DRAG_PIXELS) return;
      drawing.setPointerCapture(event.pointerId);  // so the drag ends in no click on a vertex
      held = event;
      this.panBy(dx, dy);
    });

    const step = VERTEX.height + GAP.down;
    const keys = new Map(Object.entries({
      ArrowUp: () => this.panBy(0, -step),
      ArrowDown: () => this.panBy(0, step),
      ArrowLeft: () => this.panBy(-step, 0),
      ArrowRight: () => this.panBy(step, 0),
      '+': () => this.zoomBy(ZOOM.step),
      '-': () => this.zoomBy(1 / ZOOM.step),
    }));
    drawing.addEventListener('keydown', (event) => keys.get(event.key)?.());
  }
}

function drawVertex(vertex) {
  const {item, x, y, lines: [first, second, third], badge = '', heat, color, isPort, caption} =
      vertex;
  const {width, height} = VERTEX;
  return svg(
      'g', {
        class: `vertex ${color ?? ''} ${isPort ? 'port' : ''}`,
        click: () => select(item),
        transform: `translate(${x - width / 2} ${y - height / 2})`
      },
      svg('title', {}, [first, second, third].map((line) => tail(line, 200)).join('\n')),
      svg('rect', {class: 'box', width, height, rx: 6}),
      heat > 0 && svg('rect', {class: 'heat', width, height, rx: 6, opacity: 0.5 * heat}),
      color && svg('rect', {class: 'stripe', x: 1, y: 6, width: 3, height: height - 12}),
      svg('text', {class: 'first', x: 10, y: 17}, head(first, 29 - badge.length)),
      svg('text', {class: 'large', x: width / 2, y: height / 2 + 10}, head(first, 12)),
      svg('text', {class: 'badge', x: width - 7, y: 17}, badge),
      svg('text', {x: 10, y: 33}, tail(second, 34)), svg('text', {x: 10, y: 48}, brief(third, 34)),
      caption && svg('text', {class: 'caption', x: width / 2 + 6, y: height + 12}, caption()));
}

function drawEdgesInto(vertex) {
  const top = vertex.y - VERTEX.height / 2;
  const lastX = (edge) => (edge.route.at(-1) ?? edge.from).x;
  const near = nearEdges(vertex).sort((a, b) => lastX(a) - lastX(b));
  const elements = near.map((edge, i) => {
    const spread = Math.min(VERTEX.width / 3, (VERTEX.width - 2 * GAP.across) / near.length);
    const start = {x: edge.from.x, y: edge.from.y + VERTEX.height / 2};
    const end = {x: vertex.x + spread * (i - (near.length - 1) / 2), y: top};
    // Between neighbouring rows a plain curve is calmer.
    const route = edge.route.length > 1 ? edge.route : [];
    const d = curveThrough([start, ...route, end]) + arrowhead;
    return [
      svg('path', {class: 'edge', d}),
      edge.item && svg('path', {class: 'edge-handle', d, click: () => select(edge.item)})
    ];
  });
  const far = vertex.edges.filter((edge) => edge.isFar);
  if (far.length === 0) return elements;
  const x = vertex.x + VERTEX.width / 2 - 10;
  const text = far.length > 1 ? `${far.length} more inputs` : tail(far[0].from.item.name, 22);
  return [
    elements, svg('path', {class: 'edge far', d: `M${x} ${top - 16}V${top}`}),
    svg('text', {
      class: 'edge-label',
      x: x + 4,
      y: top - 7,
      click: () => select(far.length > 1 ? vertex.item : far[0].from.item)
    },
        text)
  ];
}

const arrowhead = 'm-3 -5l3 5l3 -5';

function curveThrough(points) {
  return points
      .map(({x, y}, i) => {
        if (i === 0) return `M${x} ${y}`;
        const middle = (points[i - 1].y + y) / 2;
        return `C${points[i - 1].x} ${middle} ${x} ${middle} ${x} ${y}`;
      })
      .join('');
}
