// A worker that lays a graph out: edges pull, all nodes push one another, and the middle attracts.
// A far group of nodes pushes as one (Barnes and Hut), so a step takes n log n.

const STEPS = 240;
const FRAME_MS = 50;
const EDGE_LENGTH = 20;
const PUSH = 40;
const GRAVITY = 0.06;
const KEPT_SPEED = 0.6;
const GOLDEN_ANGLE = 2.39996;

onmessage = ({ data: { count, edges, animate } }) => {
  // Nodes come nearest first, so a spiral starts neighbours close together.
  const positions = Float32Array.from({ length: 2 * count }, (_, index) => {
    const node = index >> 1;
    return 10 * Math.sqrt(node + 0.5) * (index % 2 ? Math.sin : Math.cos)(node * GOLDEN_ANGLE);
  });
  const [speeds, degrees] = [new Float32Array(2 * count), new Float32Array(count)];
  for (const end of edges) degrees[end]++;
  const all = Array.from({ length: count }, (_, node) => node);
  let shown = 0;
  for (let step = 1; step <= STEPS; step++) {
    const heat = 0.004 ** (step / STEPS);
    pull(positions, speeds, edges, degrees, heat);
    const root = group(positions, all);
    for (const node of all) push(positions, speeds, node, root, heat);
    for (let index = 0; index < positions.length; index++) {
      speeds[index] = (speeds[index] - GRAVITY * heat * positions[index]) * KEPT_SPEED;
      positions[index] += speeds[index];
    }
    if (step === STEPS || (animate && performance.now() - shown > FRAME_MS)) {
      postMessage({ positions, isLast: step === STEPS });
      shown = performance.now();
    }
  }
  close();
};

/** The end with fewer edges moves more, and a hub's edges are slack, so hubs stay calm. */
function pull(positions, speeds, edges, degrees, heat) {
  for (let end = 0; end < edges.length; end += 2) {
    const [one, other] = [edges[end], edges[end + 1]];
    const x = positions[2 * other] - positions[2 * one];
    const y = positions[2 * other + 1] - positions[2 * one + 1];
    const length = Math.sqrt(x * x + y * y) || 1;
    const force = (heat * (length - EDGE_LENGTH)) / length / Math.min(degrees[one], degrees[other]);
    const share = degrees[other] / (degrees[one] + degrees[other]);
    speeds[2 * one] += x * force * share;
    speeds[2 * one + 1] += y * force * share;
    speeds[2 * other] -= x * force * (1 - share);
    speeds[2 * other + 1] -= y * force * (1 - share);
  }
}

/** The nodes' centre and extent, and their quarters in the same form. */
function group(positions, nodes) {
  let [x, y, extent] = [0, 0, 0];
  for (const node of nodes) {
    x += positions[2 * node] / nodes.length;
    y += positions[2 * node + 1] / nodes.length;
  }
  const quarters = [[], [], [], []];
  for (const node of nodes) {
    const across = positions[2 * node] - x;
    const down = positions[2 * node + 1] - y;
    extent = Math.max(extent, across * across + down * down);
    quarters[(across > 0) + 2 * (down > 0)].push(node);
  }
  const filled = quarters.filter((quarter) => quarter.length);
  const parts = filled.length > 1 ? filled.map((quarter) => group(positions, quarter)) : [];
  return { x, y, extent, mass: nodes.length, parts };
}

function push(positions, speeds, node, from, heat) {
  const x = positions[2 * node] - from.x;
  const y = positions[2 * node + 1] - from.y;
  const squared = x * x + y * y;
  if (from.parts.length && squared < 3 * from.extent) {
    for (const part of from.parts) push(positions, speeds, node, part, heat);
    return;
  }
  const force = (PUSH * heat * from.mass) / Math.max(squared, 4);
  speeds[2 * node] += x * force;
  speeds[2 * node + 1] += y * force;
}
