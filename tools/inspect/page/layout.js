// Places the vertices of a graph with dagre. Its time grows faster than the graph, and it recurses
// along chains, so the graph is cut into bands where few edges cross. Each is laid out alone, and
// they are stacked.

const VERTEX = {
  width: 232,
  height: 56
};
const GAP = {
  across: 22,
  down: 34
};
const BAND = {
  least: 48,
  most: 96,
  mostEdgeLength: 1500
};
// Edges that would cost much and only clutter the drawing are named at their ends instead. Lengths
// count vertices in their order.
const DRAWN = {
  longest: 72,
  longestOfShared: 24,
  mostIntoVertex: 12
};

// Moves each input to just before its first user, and each output to just after its last giver.
function orderVertices(vertices) {
  const isInput = (vertex) => vertex.isPort && vertex.edges.length === 0;
  const given = new Map(vertices.map((vertex, position) => [vertex, position]));
  const places = new Map(given);
  for (const vertex of [...vertices].reverse()) {
    if (vertex.isPort && !isInput(vertex)) {
      places.set(vertex, largest(vertex.edges, (edge) => given.get(edge.from)) + 0.25);
    } else {
      for (const {from} of vertex.edges) {
        if (isInput(from)) places.set(from, given.get(vertex) - 0.25);
      }
    }
  }
  // An input that is also an output must still come first.
  for (const vertex of vertices.filter((each) => each.isPort)) {
    for (const {from} of vertex.edges) {
      places.set(vertex, Math.max(places.get(vertex), places.get(from) + 0.125));
    }
  }
  const ordered = [...vertices].sort((a, b) => places.get(a) - places.get(b));
  ordered.forEach((vertex, position) => (vertex.position = position));
  return ordered;
}

const lengthOf = (edge) => edge.to.position - edge.from.position;

function markFarEdges(vertices) {
  const edges = vertices.flatMap((vertex) => vertex.edges);
  const shared =
      new Set(edges.filter((edge) => lengthOf(edge) > DRAWN.longest).map((edge) => edge.from));
  for (const vertex of vertices) {
    [...vertex.edges].sort((a, b) => lengthOf(a) - lengthOf(b)).forEach((edge, rank) => {
      const longest = shared.has(edge.from) ? DRAWN.longestOfShared : DRAWN.longest;
      edge.isFar = rank >= DRAWN.mostIntoVertex || lengthOf(edge) > longest;
    });
  }
}

const nearEdges = (vertex) => vertex.edges.filter((edge) => !edge.isFar);

function cutIntoBands(vertices) {
  const crossing = new Int32Array(vertices.length + 1);  // by the position after the cut
  for (const edge of vertices.flatMap(nearEdges)) {
    for (let at = edge.from.position + 1; at <= edge.to.position; ++at) ++crossing[at];
  }
  const bands = [];
  for (let start = 0; start < vertices.length;) {
    let last = start + 1;
    for (let length = 0; last < Math.min(start + BAND.most, vertices.length); ++last) {
      length += crossing[last];
      if (length > BAND.mostEdgeLength) break;
    }
    let end = last;
    for (let at = last; at >= start + BAND.least; --at) {
      if (crossing[at] < crossing[end]) end = at;
    }
    const band = {vertices: vertices.slice(start, end), leaving: [], number: bands.length};
    band.vertices.forEach((vertex) => (vertex.band = band));
    bands.push(band);
    start = end;
  }
  for (const edge of vertices.flatMap(nearEdges)) {
    const distance = edge.to.band.number - edge.from.band.number;
    if (distance > 1) edge.isFar = true;
    if (distance === 1) edge.from.band.leaving.push(edge);
  }
  return bands;
}

// Takes edges between 0, which is the top, 1 to `size`, and `size` + 1, which is the bottom.
function runDagre(size, pairs) {
  const graph = new dagre.graphlib.Graph();
  graph.setGraph({nodesep: GAP.across, edgesep: 14, ranksep: GAP.down});
  for (let i = 1; i <= size; ++i) graph.setNode(`v${i}`, {...VERTEX});
  for (const end of [0, size + 1]) {
    if (pairs.some((pair) => pair.includes(end))) graph.setNode(`v${end}`, {width: 1, height: 1});
  }
  for (const [from, to] of pairs) graph.setEdge(`v${from}`, `v${to}`, {});
  dagre.layout(graph);
  const points = Array.from({length: size + 2}, (_, i) => graph.node(`v${i}`));
  // dagre can let neighbours overlap.
  for (const row of groupBy(points.slice(1, -1), (point) => point.y).values()) {
    row.sort((a, b) => a.x - b.x);
    for (let i = 1; i < row.length; ++i) {
      row[i].x = Math.max(row[i].x, row[i - 1].x + VERTEX.width + GAP.across);
    }
  }
  return {
    points,
    routes: pairs.map(([from, to]) => graph.edge(`v${from}`, `v${to}`).points.slice(1, -1))
  };
}

// `layouts` holds those of earlier bands, since a model repeats its layers.
function placeBand(band, above, layouts) {
  const {vertices} = band;
  const edges = [...vertices.flatMap(nearEdges), ...band.leaving];
  const numberOf = (vertex) =>
      clamp(vertex.position - vertices[0].position + 1, 0, vertices.length + 1);
  const pairs = edges.map((edge) => [numberOf(edge.from), numberOf(edge.to)]);
  const key = `${vertices.length}:${pairs}`;
  if (!layouts.has(key)) layouts.set(key, runDagre(vertices.length, pairs));
  const {points, routes} = layouts.get(key);

  const own = points.slice(1, -1);
  band.top = above ? above.bottom + GAP.down : 0;
  const middle = {x: sum(own, (point) => point.x) / own.length, y: 0};
  const dx = (above?.exit ?? 0) - (points[0] ?? middle).x;
  const dy = band.top + VERTEX.height / 2 - smallest(own, (point) => point.y);
  const moved = ({x, y}) => ({x: x + dx, y: y + dy});
  vertices.forEach((vertex, i) => Object.assign(vertex, moved(own[i])));
  band.bottom = largest(vertices, (vertex) => vertex.y) + VERTEX.height / 2;
  band.exit = moved(points.at(-1) ?? middle).x;
  edges.forEach((edge, i) => {
    const inside = routes[i].map(moved).filter(({y}) => y > band.top && y < band.bottom + GAP.down);
    edge.route = [...(edge.route ?? []), ...inside];
  });
}
