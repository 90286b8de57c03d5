// ONNX has Einsum, but reads an equation more narrowly than PyTorch does.

import type { Graph } from '../graph.js';
import { roomy, upTo, type Value } from '../value.js';

const ELLIPSIS = '.';

/** Without an arrow, the result has the dims of the ellipsis, and then the labels that occur once, sorted. */
function impliedResult(terms: string[]): string {
  const labels = [...terms.join('')];
  const once = labels.filter((label) => label !== ELLIPSIS && labels.indexOf(label) === labels.lastIndexOf(label));
  return (labels.includes(ELLIPSIS) ? ELLIPSIS : '') + once.sort().join('');
}

export function einsum(g: Graph, equation: string, operands: Value[]): string {
  const [left, right] = equation.replace(/\s/g, '').replaceAll('...', ELLIPSIS).split('->');
  const terms = left.split(',');
  const spans = terms.map((term, i) => operands[i].dims - term.replace(ELLIPSIS, '').length);
  // The ellipsis becomes labels of its own, lined up from the right.
  const unnamed = upTo(Math.max(...spans)).map(String);
  const spell = (term: string, span: number): string[] =>
    [...term].flatMap((label) => (label === ELLIPSIS ? unnamed.slice(unnamed.length - span) : [label]));
  const labels = terms.map((term, i) => spell(term, spans[i]));

  // A dim of size 1 that is broadcast is dropped, since ONNX might take its size for the result's.
  const isLong = (label: string): boolean =>
    labels.some((own, i) => own.some((other, dim) => other === label && operands[i].shape[dim] !== 1));
  const dropped = labels.map((own, i) =>
    upTo(own.length).filter((dim) => operands[i].shape[dim] === 1 && isLong(own[dim])),
  );
  const kept = labels.map((own, i) => own.filter((_, dim) => !dropped[i].includes(dim)));

  const all = [...new Set(labels.flat())];
  const write = (own: string[]): string => own.map((label) => String.fromCharCode(97 + all.indexOf(label))).join('');
  const plain = `${kept.map(write).join(',')}->${write(spell(right ?? impliedResult(terms), unnamed.length))}`;
  const inputs = operands.map((x, i) => g.squeeze(g.as(x, roomy(g.dtype)), dropped[i]));
  return g.cast(g.op('Einsum', inputs, { equation: plain }), g.dtype, roomy(g.dtype));
}
