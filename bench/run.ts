// Measures Weft beside PyTorch, each in a fresh process, taking turns, and prints Markdown tables.
//
//   npm run bench -- [--device cpu] [--mode eager|compiled] [--seconds 2] [--repeats 2] [--only REGEX] [PART...]
//
// A part is a workload, `families`, `fine-tuning`, `ops`, `scaling`, `serving`, `qlora` or `ranks`; or `gguf`, which is
// held against llama.cpp, or `encoder`, against ONNX Runtime. `--only` picks ops, by kind or by call, or GGUF types.
// `--config JSON` changes the settings of `gguf`'s Llama.
// Eager is held against eager PyTorch, and compiled against the faster of eager PyTorch and torch.compile.
// For any GPU, PyTorch runs on CUDA, and its compiled step is captured whole as a CUDA graph.

import { execFileSync } from 'node:child_process';
import { cpus } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { table, threeDigits, times } from './markdown.js';
import type { Measurement } from './measure.js';
import { GROUPS, type Mode, PROBLEMS, USUAL, WORKLOADS } from './workloads.js';

const ROOT = join(__dirname, '..', '..');
/** The parts whose peer is not PyTorch. */
const INFERENCE = ['gguf', 'encoder'];
const NAMES = [
  ...Object.keys(WORKLOADS),
  ...Object.keys(GROUPS),
  'ops',
  'scaling',
  'serving',
  'qlora',
  'ranks',
  ...INFERENCE,
];
const MODES: Mode[] = ['eager', 'compiled'];

const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    device: { type: 'string', default: 'cpu' },
    mode: { type: 'string' },
    seconds: { type: 'string', default: '2' },
    repeats: { type: 'string', default: '2' },
    only: { type: 'string', default: '' },
    config: { type: 'string', default: '{}' },
  },
});
const unknown = positionals.find((name) => !NAMES.includes(name));
if (unknown) throw new Error(`bench: needs one of ${NAMES.join(', ')}, got '${unknown}'`);
if (!(flags.device in USUAL)) {
  throw new Error(`bench: --device must be one of ${Object.keys(USUAL).join(', ')}, got '${flags.device}'`);
}
const modes = MODES.filter((mode) => mode === (flags.mode ?? mode));
if (modes.length === 0) throw new Error(`bench: --mode must be ${MODES.join(' or ')}, got '${flags.mode}'`);

function output(program: string, ...args: string[]): string {
  const env = {
    ...process.env,
    WEFT_DEVICE: flags.device,
    WEFT_CHECK_KERNELS: '0',
    TRANSFORMERS_VERBOSITY: 'error',
    HF_HUB_DISABLE_PROGRESS_BARS: '1',
  };
  return execFileSync(program, args, { env, encoding: 'utf8', stdio: ['ignore', 'pipe', 'inherit'] }).trim();
}

const needsPython = positionals.length === 0 || positionals.some((name) => !INFERENCE.includes(name));
const python = needsPython ? (process.env.PYTHON ?? output('bash', join(ROOT, 'scripts', 'python-env.sh'))) : '';
const SIDES = {
  weft: [process.execPath, join(__dirname, 'measure.js')],
  pytorch: [python, join(ROOT, 'bench', 'peer.py')],
};

type Contender = `${keyof typeof SIDES} ${Mode}`;
type Results = Record<Contender, Measurement>;

/** Each contender's fastest run. */
function race(name: string, modes: Mode[]): Results {
  const contenders = new Set(
    modes.flatMap((mode): Contender[] => [`weft ${mode}`, 'pytorch eager', `pytorch ${mode}`]),
  );
  const best: Partial<Results> = {};
  for (let turn = 0; turn < Number(flags.repeats); turn++) {
    for (const contender of contenders) {
      const [side, mode] = contender.split(' ') as [keyof typeof SIDES, Mode];
      const [program, script] = SIDES[side];
      const run: Measurement = JSON.parse(output(program, script, name, mode, flags.seconds));
      if (run.ms < (best[contender]?.ms ?? Infinity)) best[contender] = run;
      console.error(`${name}, ${contender}: ${milliseconds(run)} ms`);
    }
  }
  return best as Results;
}

const milliseconds = ({ ms }: Measurement): number => threeDigits(ms);
const memory = ({ peakMiB }: Measurement): string => peakMiB.toFixed(0);
const tensorMemory = ({ tensorMiB }: Measurement): string => tensorMiB?.toFixed(0) ?? '';
const warmUp = ({ warmUpSeconds }: Measurement): string => warmUpSeconds.toFixed(2);
const speed = (ours: Measurement, ...theirs: Measurement[]): string =>
  times(Math.min(...theirs.map(({ ms }) => ms)) / ours.ms);

/** The columns of each mode's table. */
const COLUMNS: Record<Mode, Record<string, (results: Results) => string | number>> = {
  eager: {
    'Speed over PyTorch': (r) => speed(r['weft eager'], r['pytorch eager']),
    'Weft, ms': (r) => milliseconds(r['weft eager']),
    'PyTorch, ms': (r) => milliseconds(r['pytorch eager']),
    'Weft, MiB': (r) => memory(r['weft eager']),
    'PyTorch, MiB': (r) => memory(r['pytorch eager']),
    "Weft's tensors, MiB": (r) => tensorMemory(r['weft eager']),
  },
  compiled: {
    'Speed over the faster PyTorch': (r) => speed(r['weft compiled'], r['pytorch eager'], r['pytorch compiled']),
    'Weft, ms': (r) => milliseconds(r['weft compiled']),
    'torch.compile, ms': (r) => milliseconds(r['pytorch compiled']),
    'Weft, MiB': (r) => memory(r['weft compiled']),
    "Weft's tensors, MiB": (r) => tensorMemory(r['weft compiled']),
    'Weft, first 4 steps, s': (r) => warmUp(r['weft compiled']),
    'torch.compile, first 4 steps, s': (r) => warmUp(r['pytorch compiled']),
  },
};

/** One and two ranks of one thread each, with a whole batch each, under MPI and under PyTorch's gloo. */
function raceRanks(): string {
  const launchers = {
    weft: (ranks: number) => [process.env.MPIRUN ?? 'mpirun', '-n', `${ranks}`, ...SIDES.weft],
    pytorch: (ranks: number) => [
      'env',
      'OMP_NUM_THREADS=1',
      python,
      '-m',
      'torch.distributed.run',
      '--master-addr=127.0.0.1',
      `--nproc-per-node=${ranks}`,
      SIDES.pytorch[1],
    ],
  };
  const best = { weft: [Infinity, Infinity], pytorch: [Infinity, Infinity] };
  for (let turn = 0; turn < Number(flags.repeats); turn++) {
    for (const ranks of [1, 2]) {
      for (const side of ['weft', 'pytorch'] as const) {
        const [program, ...args] = launchers[side](ranks);
        const { ms }: Measurement = JSON.parse(output(program, ...args, 'gpt-tiny-rank', 'eager', flags.seconds));
        best[side][ranks - 1] = Math.min(ms, best[side][ranks - 1]);
      }
    }
  }
  const rows = Object.entries(best).map(([side, [one, two]]) => [
    side,
    one.toFixed(1),
    two.toFixed(1),
    times((2 * one) / two),
  ]);
  return table(['gpt-tiny', 'One rank, ms', 'Two ranks, ms', 'Examples a second, two over one'], rows);
}

const isCpu = flags.device === 'cpu';
const named =
  positionals.length > 0
    ? positionals
    : [...USUAL[flags.device], ...(isCpu ? ['ops', 'scaling', 'serving', ...INFERENCE] : [])];
const chosen = [...new Set(named.flatMap((name) => GROUPS[name] ?? name))];
const printVersion = `import torch; print(torch.__version__${isCpu ? '' : ', torch.cuda.get_device_name()'})`;
const peer = needsPython ? `; PyTorch ${output(python, '-c', printVersion)}` : '';
console.log(`${cpus()[0].model}, ${cpus().length} cores; Node ${process.versions.node}${peer}`);
const modesOf = (name: string): Mode[] => modes.filter((mode) => name in (mode === 'eager' ? WORKLOADS : PROBLEMS));
const results = new Map(chosen.map((name) => [name, race(name, modesOf(name))]));
for (const mode of modes) {
  const header = [`Workload, ${mode}`, ...Object.keys(COLUMNS[mode])];
  const rows = [...results]
    .filter(([name]) => modesOf(name).includes(mode))
    .map(([name, result]) => [name, ...Object.values(COLUMNS[mode]).map((cell) => cell(result))]);
  if (rows.length > 0) console.log(`\n${table(header, rows)}`);
}
if (chosen.includes('ops'))
  console.log(`\n${output(process.execPath, join(__dirname, 'ops.js'), python, flags.repeats, flags.only)}`);
if (chosen.includes('scaling')) console.log(`\n${output(process.execPath, join(__dirname, 'scaling.js'))}`);
if (chosen.includes('serving'))
  console.log(`\n${output(process.execPath, join(__dirname, 'serving.js'), flags.repeats)}`);
if (chosen.includes('qlora')) console.log(`\n${output(process.execPath, join(__dirname, 'qlora.js'))}`);
if (chosen.includes('ranks')) console.log(`\n${raceRanks()}`);
if (chosen.includes('gguf'))
  console.log(
    `\n${output(process.execPath, join(__dirname, 'llama-cpp.js'), flags.repeats, flags.only, flags.config)}`,
  );
if (chosen.includes('encoder'))
  console.log(`\n${output(process.execPath, join(__dirname, 'onnx-runtime.js'), flags.repeats, flags.seconds)}`);
