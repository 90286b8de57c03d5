// A rule adds the nodes for one op. It gets the op's arguments, in which tensors and dynamic numbers are values.

import type { NativeOps } from '../../core/generated.js';
import type { Graph } from '../graph.js';
import type { Value } from '../value.js';

export type Rules = {
  [Op in keyof NativeOps<Value>]?: (g: Graph, ...args: Parameters<NativeOps<Value>[Op]>) => string | string[];
};

/** A bound beyond any size. ONNX's Slice clamps its bounds as Weft's does. */
export const FAR = Number.MAX_SAFE_INTEGER;
