// Users' functions that the tape holds. The addon knows each by a number.

import { collectGarbage } from './collector.js';
import { native } from './native.js';

type Callback = (...tensors: unknown[]) => unknown;

/** @internal */
export const callbacks = new Map<number, Callback>();
let added = 0;

/** For a function that one node of the tape alone needs, that node's number. */
const nodes = new WeakMap<object, number>();

function forgetReleased(): void {
  if (callbacks.size > 0) for (const number of native.releasedFunctions()) callbacks.delete(number);
}

/** @internal Holds a function until the tape lets go of it, and gives its number. */
export function addCallback(callback: Callback): number {
  forgetReleased();
  added = (added + 1) >>> 0;
  callbacks.set(added, callback);
  return added;
}

/** @internal Notes that only the node that made this tensor needs `callback`. */
export function tieToNode(callback: object, handle: number): void {
  const output = native.tapeOutputId(handle);
  if (output) nodes.set(callback, output.node);
}

/** A part of the tape, as objects that V8 can follow. */
interface Vertex {
  below: Vertex[];
  entries: [number, Callback][];
}

/** Puts every function that these vertices lead to back in the table. */
function restore(vertices: (Vertex | undefined)[]): void {
  const reached = new Set(vertices);
  for (const vertex of reached) {
    vertex?.entries.forEach((entry) => callbacks.set(...entry));
    vertex?.below.forEach((next) => reached.add(next));
  }
}

/** Takes the tied functions out of the table, so that only the tensors whose graphs need them keep them alive. */
function moveToTensors(): { tiedNodes: number[]; vertexOf: WeakMap<object, Vertex> } | undefined {
  const byNode = new Map<number, Vertex['entries']>();
  for (const [number, callback] of callbacks) {
    const node = nodes.get(callback);
    if (node !== undefined) byNode.set(node, [...(byNode.get(node) ?? []), [number, callback]]);
  }
  if (byNode.size === 0) return undefined;
  const [tiedNodes, tied] = [[...byNode.keys()], [...byNode.values()]];
  const [below, pinned, holders] = native.tapeHolders(tiedNodes);
  const vertices = below.map((_, i): Vertex => ({ below: [], entries: tied[i] ?? [] }));
  vertices.forEach((vertex, i) => (vertex.below = below[i].map((next) => vertices[next])));
  for (const [number] of tied.flat()) callbacks.delete(number);
  restore(pinned.map((i) => vertices[i]));
  const vertexOf = new WeakMap(holders.map(([tensor, i]) => [tensor, vertices[i]]));
  // Bun's collector takes stale words on the stack for pointers, and one to any of these would keep everything alive.
  byNode.clear();
  for (const list of [tied, vertices, holders]) list.length = 0;
  return { tiedNodes, vertexOf };
}

/**
 * @internal A function that closes over its op's result makes a cycle through the tape, which V8 cannot see. So for
 * the length of a major collection the tensors hold such functions, and afterwards the survivors hand them back.
 */
export function collect(major: boolean): void {
  forgetReleased();
  const moved = major ? moveToTensors() : undefined;
  try {
    collectGarbage(major);
  } finally {
    if (moved) restore(native.tapeHolders(moved.tiedNodes)[2].map(([tensor]) => moved.vertexOf.get(tensor)));
  }
}
