// Times each row of op-table.ts in Weft and in PyTorch, taking turns, and prints the slowest first.
//
//   ops.js PYTHON REPEATS PATTERN

import { spawn } from 'node:child_process';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import * as ml from '@weft-ml/framework';
import { table, threeDigits, times } from './markdown.js';
import { KINDS, type LayerSpec, type Row, type TensorSpec } from './op-table.js';
import { meanTime, medianTime, type Step } from './timing.js';

const ROUND_MS = 15;
const SECONDS = 0.08;

type Callables = Record<string, ((...args: unknown[]) => unknown) | undefined>;
interface Result {
  kind: string;
  call: string;
  weft: number;
  pytorch: number;
}

const has = (value: unknown, key: string): boolean => typeof value === 'object' && value !== null && key in value;
const isTensor = (value: unknown): value is TensorSpec => has(value, 'shape');
const isLayer = (value: unknown): value is LayerSpec => has(value, 'layer');

/** Makes an argument, and adds whatever needs a gradient to `leaves`. */
function make(spec: unknown, leaves: ml.Tensor[]): unknown {
  if (Array.isArray(spec)) return spec.map((item) => make(item, leaves));
  if (isLayer(spec)) {
    const layer = new ml[spec.layer](...spec.args);
    leaves.push(...layer.parameters());
    return layer;
  }
  if (!isTensor(spec)) return spec;
  const { shape, dtype, low, high, diagonal, permute, requiresGrad = false } = spec;
  const values = (high ? ml.randint(low ?? 0, high, shape) : ml.uniform(shape, low ?? 0.1, 1.1)).to(dtype);
  if (diagonal) values.diagonal(0, -2, -1).add_(diagonal);
  const tensor = (permute ? values.permute(permute) : values).detach().setRequiresGrad(requiresGrad);
  if (requiresGrad) leaves.push(tensor);
  return tensor;
}

function stepOf([path, ...specs]: Row): Step {
  const leaves: ml.Tensor[] = [];
  const args = make(specs, leaves) as unknown[];
  const [name, namespace] = path.split('.').reverse();
  const home = namespace ? ml[namespace as 'linalg' | 'fft'] : ml;
  const [receiver, rest] = name in home ? [home, args] : [args[0], args.slice(1)];
  const forward = (): ml.Tensor => {
    const result = (receiver as Callables)[name]!(...rest) as ml.Tensor | Record<string, ml.Tensor>;
    return result instanceof ml.Tensor ? result : Object.values(result)[0];
  };
  if (leaves.length === 0) return forward;
  const gradOutput = ml.randnLike(forward());
  return () => ml.grad(forward(), leaves, { gradOutput })[0];
}

function describe(spec: unknown): string {
  const list = (items: unknown[]): string => items.map(describe).join(', ');
  if (Array.isArray(spec)) return `[${list(spec)}]`;
  if (isLayer(spec)) return `${spec.layer}(${list(spec.args)})`;
  if (isTensor(spec)) {
    const { dtype, shape, permute } = spec;
    return `${dtype === 'float32' ? '' : `${dtype} `}${shape.join('×')}${permute ? ` as dims ${permute.join('')}` : ''}`;
  }
  if (typeof spec !== 'object' || spec === null) return String(spec);
  return Object.entries(spec)
    .map(([key, value]) => `${key}: ${describe(value)}`)
    .join(', ');
}

function describeRow([name, ...specs]: Row): string {
  const hasBackward = specs.flat().some((spec) => isLayer(spec) || (isTensor(spec) && spec.requiresGrad));
  return `\`${name}(${specs
    .filter((spec) => spec !== null)
    .map(describe)
    .join(', ')})\`${hasBackward ? ' and backward' : ''}`;
}

async function sweep(python: string, repeats: number, pattern: RegExp): Promise<Result[]> {
  const chosen = Object.entries(KINDS)
    .flatMap(([kind, rows]) => rows.map((row) => ({ kind, row, call: describeRow(row) })))
    .filter(({ kind, call }) => pattern.test(kind) || pattern.test(call));
  if (chosen.length === 0) throw new Error(`bench: --only must match a kind of op or a call, got ${pattern}`);

  const peer = spawn(python, [join(__dirname, '..', '..', 'bench', 'ops.py')], { stdio: ['pipe', 'pipe', 'inherit'] });
  const replies = createInterface(peer.stdout)[Symbol.asyncIterator]();
  const results: Result[] = [];
  for (const { kind, row, call } of chosen) {
    const [step, result] = [stepOf(row), { kind, call, weft: Infinity, pytorch: Infinity }];
    meanTime(step, 2);
    for (let turn = 0; turn < repeats; turn++) {
      peer.stdin.write(`${JSON.stringify([row, ROUND_MS, SECONDS])}\n`);
      const reply = await replies.next();
      if (reply.done) throw new Error(`bench: PyTorch failed on ${call}`);
      result.pytorch = Math.min(result.pytorch, Number(reply.value));
      result.weft = Math.min(result.weft, medianTime(step, ROUND_MS, SECONDS));
    }
    console.error(`${call}: ${times(speedOf(result))}`);
    results.push(result);
  }
  peer.stdin.end();
  return results;
}

const speedOf = ({ weft, pytorch }: Result): number => pytorch / weft;

function summary(kind: string, results: Result[]): (string | number)[] {
  const speeds = results.map(speedOf);
  const mean = Math.exp(speeds.reduce((sum, speed) => sum + Math.log(speed), 0) / speeds.length);
  return [kind, speeds.length, times(mean), times(Math.min(...speeds)), speeds.filter((speed) => speed < 1).length];
}

function report(results: Result[]): string {
  const kinds = [...new Set(results.map(({ kind }) => kind))];
  const summaries = kinds.map((kind) =>
    summary(
      kind,
      results.filter((result) => result.kind === kind),
    ),
  );
  const calls = results
    .toSorted((a, b) => speedOf(a) - speedOf(b))
    .map((r) => [r.call, r.kind, times(speedOf(r)), threeDigits(r.weft), threeDigits(r.pytorch)]);
  return [
    table(['Call', 'Kind', 'Speed over PyTorch', 'Weft, ms', 'PyTorch, ms'], calls),
    table(
      ['Kind of op', 'Calls', 'Geometric mean', 'Slowest', 'Slower than PyTorch'],
      [...summaries, summary('All', results)],
    ),
  ].join('\n\n');
}

const [python, repeats, pattern] = process.argv.slice(2);
ml.manualSeed(0);
void sweep(python, Number(repeats), new RegExp(pattern)).then((results) => console.log(report(results)));
