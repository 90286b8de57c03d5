// The autograd graph behind a tensor, as Graphviz's DOT or as a picture.

import { extname } from 'node:path';
import { handleOf } from '../core/bridge.js';
import { Tensor } from '../core/index.js';
import { library } from '../core/lazy.js';
import { native } from '../core/native.js';
import { printable } from '../core/options.js';
import { formatShape, oneOf, optional, readOptions, unchecked } from '../core/rules.js';
import { check, checkPath, type FilePath } from '../io/checks.js';
import { aModule, type Module } from '../nn/module.js';
import { writeOutput } from './output.js';

export interface GraphOptions {
  /** By default 'svg' if `path` ends so, and else 'dot'. */
  format?: 'dot' | 'svg';
  /** A file to write it to as well. */
  path?: FilePath;
  /** Its parameters are named by their keys. Other tensors go by their `name`. */
  model?: Module;
}

type TapeNode = ReturnType<typeof native.tapeHistory>[number];
type TapeValue = TapeNode['outputs'][number];

const OP = 'graph';
/** Graphviz's layout takes more than linear time, so an SVG has a lower limit. */
const MAX_NODES = { dot: 200_000, svg: 4000 };
const MAX_NAME_LENGTH = 120;
const FILLS = { leaf: '#dbeafe', constant: '#f1f5f9', op: '#ffffff', result: '#dcfce7' };

/** In a label, Graphviz reads `\` as an escape and `&` as the start of an entity. */
function quoted(lines: string[]): string {
  const cut = (line: string): string => (line.length > MAX_NAME_LENGTH ? `${line.slice(0, MAX_NAME_LENGTH)}…` : line);
  return `"${lines.map((line) => printable(cut(line)).replace(/["\\]/g, '\\$&').replaceAll('&', '&amp;')).join('\\n')}"`;
}

const typeOf = ({ dtype, shape }: TapeValue): string =>
  `${dtype === 'float32' ? '' : `${dtype} `}${formatShape(shape)}`;

function statement(id: string, lines: (string | undefined)[], kind: keyof typeof FILLS): string {
  const label = quoted(lines.filter((line) => line !== undefined));
  return `  ${id} [label=${label}, fillcolor="${FILLS[kind]}"];`;
}

/** `nodes` has the newest first. A step inside an op is drawn as part of that op. */
function toDot(nodes: TapeNode[], keys: Map<number, string>): string {
  const byId = new Map(nodes.map((node) => [node.id, node]));
  const isDrawn = (node: TapeNode): boolean => node === nodes[0] || node.isSeen || node.op === undefined;
  const lines = nodes.filter(isDrawn).flatMap((node) => {
    const [steps, sources] = [new Set([node]), new Set<number>()];
    for (const step of steps) {
      for (const input of step.inputs.map((place) => byId.get(place.node)!)) {
        if (isDrawn(input)) sources.add(input.id);
        else steps.add(input);
      }
    }
    const names = node.outputs.map(({ name }) => name ?? keys.get(node.id));
    const kind = node === nodes[0] ? 'result' : node.op === undefined ? 'leaf' : 'op';
    const constants = [...steps].flatMap((step) => step.constants);
    return [
      statement(`n${node.id}`, [...names, node.op, ...new Set(node.outputs.map(typeOf))], kind),
      ...[...sources].map((source) => `  n${source} -> n${node.id};`),
      ...constants.flatMap((value, i) => [
        statement(`c${node.id}_${i}`, [value.name, typeOf(value)], 'constant'),
        `  c${node.id}_${i} -> n${node.id};`,
      ]),
    ];
  });
  return [
    'digraph autograd {',
    '  graph [ranksep=0.3, nodesep=0.3, pad=0.2];',
    '  node [shape=box, style="rounded,filled", color="#94a3b8", fontname="Helvetica", fontsize=11, margin="0.2,0.06"];',
    '  edge [color="#64748b", arrowsize=0.6];',
    ...lines,
    '}\n',
  ].join('\n');
}

/** The ops that made `tensor`, with their shapes, back to the leaves that gradients flow to. SVG needs no Graphviz. */
export function graph(
  tensor: Tensor,
  options: GraphOptions & ({ format: 'svg' } | { path: `${string}.svg` }),
): Promise<string>;
export function graph(tensor: Tensor, options?: GraphOptions & { format?: 'dot' }): string;
export function graph(tensor: Tensor, options?: GraphOptions): string | Promise<string>;
export function graph(tensor: Tensor, options?: GraphOptions): string | Promise<string> {
  check(tensor instanceof Tensor, OP, 'needs a tensor', tensor);
  const settings = readOptions<GraphOptions>(OP, options, {
    format: [optional(oneOf('dot', 'svg'))],
    path: [unchecked],
    model: [optional(aModule)],
  });
  if (!tensor.requiresGrad)
    throw new Error(`${OP}: needs a tensor that requires a gradient, got one that has no graph`);
  const path = settings.path === undefined ? undefined : checkPath(OP, settings.path);
  const format = settings.format ?? (extname(path ?? '').toLowerCase() === '.svg' ? 'svg' : 'dot');
  const nodes = native.tapeHistory(handleOf(tensor), MAX_NODES[format] + 1);
  if (nodes.length > MAX_NODES[format]) {
    throw new Error(
      `${OP}: can give at most ${MAX_NODES[format]} nodes as ${format}, got more. detach() what is not of interest`,
    );
  }
  const parameters = settings.model?.namedParameters() ?? [];
  const dot = toDot(nodes, new Map(parameters.map(([key, x]) => [native.tapeOutputId(handleOf(x))?.node ?? -1, key])));
  const written = (text: string): string => {
    if (path !== undefined) writeOutput(OP, path, text);
    return text;
  };
  if (format === 'dot') return written(dot);
  return library('@viz-js/viz')
    .instance()
    .then((graphviz) => written(graphviz.renderString(dot, { format: 'svg' })));
}
