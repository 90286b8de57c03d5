// Generates from one GGUF file with Weft or with llama.cpp, in a process of its own, and prints one line of JSON.

import { createRequire } from 'node:module';
import { availableParallelism } from 'node:os';
import { basename, join } from 'node:path';
import { pathToFileURL } from 'node:url';

export interface Generation {
  /** Tokens a second, in the best round. */
  prefill: number;
  decode: number;
  /** Resident memory: at most, and before the model was loaded. */
  peakMiB: number;
  idleMiB: number;
  /** Of Weft's keys and values. */
  cacheMiB: number;
}

const [PROMPT_TOKENS, NEW_TOKENS, ROUNDS] = [256, 64, 4];
const [side, file, peers] = process.argv.slice(2);
const peakMiB = (): number => process.resourceUsage().maxRSS / 1024;

interface Contender extends Pick<Generation, 'idleMiB' | 'cacheMiB'> {
  /** Reads the prompt, and calls back at each of `count` greedy tokens. */
  generate(prompt: number[], count: number, onToken: () => void): Promise<unknown>;
}

async function weft(): Promise<Contender> {
  const { AutoModelForCausalLM } = await import('@weft-ml/framework/models');
  const idleMiB = peakMiB();
  const model = await AutoModelForCausalLM.fromPretrained(file);
  const { numHiddenLayers, numKeyValueHeads, headDim } = model.config as unknown as Record<string, number>;
  // Beside quantised weights the cache is float16.
  const valueBytes = basename(file).startsWith('Q') ? 2 : 4;
  return {
    idleMiB,
    cacheMiB: (2 * valueBytes * numHiddenLayers * numKeyValueHeads * headDim * (PROMPT_TOKENS + NEW_TOKENS)) / 2 ** 20,
    generate: async (prompt, count, onToken) =>
      model.generate(prompt, { maxNewTokens: count, eosTokenId: null, onToken }),
  };
}

async function peer(): Promise<Contender> {
  const entry = createRequire(join(peers, 'package.json')).resolve('node-llama-cpp');
  const [{ getLlama }, threads] = [await import(pathToFileURL(entry).href), availableParallelism()];
  const llama = await getLlama({ gpu: false, build: 'never', maxThreads: threads, logLevel: 'error' });
  const idleMiB = peakMiB();
  const model = await llama.loadModel({ modelPath: file });
  const sequence = (await model.createContext({ contextSize: 512, batchSize: 512, threads })).getSequence();
  return {
    idleMiB,
    cacheMiB: 0,
    async generate(prompt, count, onToken) {
      await sequence.clearHistory();
      const tokens = sequence.evaluate(prompt, { temperature: 0, yieldEogToken: true });
      for (let made = 0; made < count; made++) await tokens.next().then(onToken);
      await tokens.return();
    },
  };
}

async function main(): Promise<Generation> {
  const { generate, idleMiB, cacheMiB } = await (side === 'weft' ? weft() : peer());
  let [prefill, decode] = [0, 0];
  for (let round = 0; round < ROUNDS; round++) {
    // Each round has its own prompt, so that no cache can spare it the reading.
    const prompt = Array.from({ length: PROMPT_TOKENS }, (_, index) => 1000 + 101 * index + round);
    const marks = [performance.now()];
    await generate(prompt, 1 + NEW_TOKENS, () => void marks.push(performance.now()));
    prefill = Math.max(prefill, PROMPT_TOKENS / ((marks[1] - marks[0]) / 1000));
    decode = Math.max(decode, NEW_TOKENS / ((marks[1 + NEW_TOKENS] - marks[1]) / 1000));
  }
  return { prefill, decode, peakMiB: peakMiB(), idleMiB, cacheMiB };
}

void main().then((result) => console.log(JSON.stringify(result)));
