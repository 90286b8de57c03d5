// Measures Weft beside PyTorch, each in a fresh process, taking turns, and prints Markdown tables.
//
//   npm run bench -- [--seconds 2] [--repeats 2] [--compiled] [WORKLOAD... | scaling]
//
// --compiled puts Weft's training steps through compile(). PyTorch stays eager.

import { execFileSync } from 'node:child_process';
import { cpus } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import type { Measurement } from './measure.js';
import { WORKLOADS } from './workloads.js';

const ROOT = join(__dirname, '..', '..');
const NAMES = [...Object.keys(WORKLOADS), 'scaling'];

const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    seconds: { type: 'string', default: '2' },
    repeats: { type: 'string', default: '2' },
    compiled: { type: 'boolean' },
  },
});
const unknown = positionals.find((name) => !NAMES.includes(name));
if (unknown) throw new Error(`bench: needs one of ${NAMES.join(', ')}, got '${unknown}'`);

function output(program: string, ...args: string[]): string {
  const env = {
    ...process.env,
    WEFT_DEVICE: 'cpu',
    BENCH_COMPILED: flags.compiled ? '1' : '',
    TRANSFORMERS_VERBOSITY: 'error',
    HF_HUB_DISABLE_PROGRESS_BARS: '1',
  };
  return execFileSync(program, args, { env, encoding: 'utf8', stdio: ['ignore', 'pipe', 'inherit'] }).trim();
}

const python = process.env.PYTHON ?? output('bash', join(ROOT, 'scripts', 'python-env.sh'));

function compare(name: string): string {
  const measure = (program: string, script: string): Measurement =>
    JSON.parse(output(program, script, name, flags.seconds));
  const turns = Array.from({ length: Number(flags.repeats) }, () => [
    measure(process.execPath, join(__dirname, 'measure.js')),
    measure(python, join(ROOT, 'bench', 'peer.py')),
  ]);
  const [ours, theirs] = [0, 1].map((side) => turns.map((turn) => turn[side]).sort((a, b) => a.ms - b.ms)[0]);
  const cells = [
    name,
    `${(theirs.ms / ours.ms).toFixed(2)}×`,
    ...[ours, theirs].map(({ ms }) => Number(ms.toPrecision(3))),
    ...[ours, theirs].map(({ peakMiB }) => peakMiB.toFixed(0)),
  ];
  return `| ${cells.join(' | ')} |`;
}

const chosen = positionals.length > 0 ? positionals : NAMES;
const version = output(python, '-c', 'import torch; print(torch.__version__)');
console.log(`${cpus()[0].model}, ${cpus().length} cores; Node ${process.versions.node}; PyTorch ${version}\n`);
console.log('| Workload | Speed over PyTorch | Weft, ms | PyTorch, ms | Weft, MiB | PyTorch, MiB |');
console.log('| --- | --- | --- | --- | --- | --- |');
for (const name of chosen.filter((name) => name in WORKLOADS)) console.log(compare(name));
if (chosen.includes('scaling')) console.log(`\n${output(process.execPath, join(__dirname, 'scaling.js'))}`);
