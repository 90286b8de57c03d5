// A language model's speed and memory beside llama.cpp's, on the same GGUF files. The weights are random.
//
// The peer is node-llama-cpp.
// BF16 and Q4_K_M files need llama-quantize, from `bash scripts/llama-cpp.sh` or in the folder $LLAMA_CPP.

import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, renameSync, statSync } from 'node:fs';
import { join } from 'node:path';
import type { Generation } from './llama-cpp-side.js';
import { table, threeDigits, times } from './markdown.js';
import { installPeer } from './peers.js';

const ROOT = join(__dirname, '..', '..');
const QUANTIZE = join(
  process.env.LLAMA_CPP ?? join(process.env.VENV ?? join(ROOT, '.venv'), 'llama.cpp', 'bin'),
  'llama-quantize',
);
const OWN_TYPES = ['F16', 'Q8_0', 'Q4_0'];
const OTHER_TYPES = ['BF16', 'Q4_K_M'];
/** 164 million parameters, with GPT-2's vocabulary. */
const SHAPE = {
  hiddenSize: 768,
  intermediateSize: 2048,
  numHiddenLayers: 20,
  numAttentionHeads: 12,
  numKeyValueHeads: 4,
};

const [repeats, only, changes] = process.argv.slice(2);

/** Makes the files that an earlier run has not left, and gives their paths by type. */
function makeFiles(types: string[]): Map<string, string> {
  const config = { vocabSize: 50257, eosTokenId: 50256, tieWordEmbeddings: true, ...SHAPE, ...JSON.parse(changes) };
  const folder = join(ROOT, 'out', 'gguf', createHash('sha1').update(JSON.stringify(config)).digest('hex').slice(0, 8));
  const pathOf = (type: string): string => join(folder, `${type}.gguf`);
  const isMissing = (type: string): boolean => !existsSync(pathOf(type));
  if (OWN_TYPES.some(isMissing)) {
    // In a process of its own, since on Linux a child's peak memory starts at its parent's size.
    const args = [join(__dirname, 'random-gguf.js'), JSON.stringify(config), folder, ...OWN_TYPES];
    execFileSync(process.execPath, args, { stdio: 'inherit' });
  }
  for (const type of types.filter(isMissing)) {
    execFileSync(QUANTIZE, [pathOf('F16'), pathOf('draft'), type], { stdio: 'pipe' });
    renameSync(pathOf('draft'), pathOf(type));
  }
  return new Map(types.map((type) => [type, pathOf(type)]));
}

/** Each side's best of several fresh processes, which take turns. */
function race(file: string, peers: string): Generation[] {
  const runs = Array.from({ length: Number(repeats) }, () =>
    ['weft', 'peer'].map((side): Generation => {
      const args = [join(__dirname, 'llama-cpp-side.js'), side, file, peers];
      return JSON.parse(execFileSync(process.execPath, args, { encoding: 'utf8' }).trim().split('\n').at(-1) as string);
    }),
  );
  return [0, 1].map((side) => {
    const best = (key: 'decode' | 'prefill'): number => Math.max(...runs.map((run) => run[side][key]));
    return { ...runs[0][side], decode: best('decode'), prefill: best('prefill') };
  });
}

function main(): void {
  const canQuantize = existsSync(QUANTIZE);
  if (!canQuantize) console.error(`${OTHER_TYPES.join(' and ')} are left out. For them: bash scripts/llama-cpp.sh`);
  const types = [...OWN_TYPES, ...(canQuantize ? OTHER_TYPES : [])].filter((type) => new RegExp(only).test(type));
  const peers = installPeer('node-llama-cpp', '3');
  const results = [...makeFiles(types)].map(([type, file]) => ({ type, file, sides: race(file, peers) }));

  const speeds = results.map(({ type, sides: [ours, theirs] }) => [
    type,
    ...(['decode', 'prefill'] as const).flatMap((key) => [
      times(ours[key] / theirs[key]),
      ...[ours[key], theirs[key]].map(threeDigits),
    ]),
  ]);
  const columns = (phase: string): string[] => [`${phase} over llama.cpp`, 'Weft, tokens/s', 'llama.cpp, tokens/s'];
  console.log(table(['GGUF type', ...columns('Decode'), ...columns('Prefill')], speeds));

  const memory = results.map(({ type, file, sides: [{ peakMiB, idleMiB, cacheMiB }, theirs] }) => {
    const fileMiB = statSync(file).size / 2 ** 20;
    const sizes = [fileMiB, peakMiB, idleMiB, cacheMiB, theirs.peakMiB].map((size) => size.toFixed(0));
    return [type, times((peakMiB - idleMiB - cacheMiB) / fileMiB), ...sizes];
  });
  const header = ['Peak less Node and cache, over the file', 'File, MiB', 'Peak, MiB', 'Node, MiB', 'Cache, MiB'];
  console.log(`\n${table(['GGUF type', ...header, "llama.cpp's peak, MiB"], memory)}`);
}

main();
