// Tiny models of each family that GGUF holds, and copies of GGUF files with changes in their headers.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { manualSeed, noGrad, randnLike } from '@weft-ml/framework';
import { AutoModelForCausalLM } from '@weft-ml/framework/models';
import { fixture, scratchFile } from './files.mjs';

const SIZES = {
  vocabSize: 416,
  hiddenSize: 64,
  intermediateSize: 96,
  numHiddenLayers: 2,
  numAttentionHeads: 2,
  numKeyValueHeads: 1,
  maxPositionEmbeddings: 256,
  bosTokenId: 0,
  eosTokenId: 2,
};
const SHORT = { originalMaxPositionEmbeddings: 64 };
const LLAMA3 = { ropeType: 'llama3', factor: 8, lowFreqFactor: 1, highFreqFactor: 4, ...SHORT };
const GEMMA = {
  headDim: 32,
  queryPreAttnScalar: 8,
  slidingWindow: 5,
  ropeLocalBaseFreq: 100,
  finalLogitSoftcapping: 9,
};

/** Each has its model type, its settings and the name of a tiny tokenizer. */
export const FAMILIES = {
  'Llama 3': ['llama', { ropeScaling: LLAMA3, tieWordEmbeddings: true }, 'gpt2'],
  'Llama with biases': ['llama', { attentionBias: true, mlpBias: true, headDim: 16 }, 'llama'],
  Mistral: ['mistral', { slidingWindow: null, ropeScaling: { ropeType: 'linear', factor: 2 } }, 'llama'],
  Qwen2: ['qwen2', { ropeScaling: { ropeType: 'yarn', factor: 4, ...SHORT } }, 'qwen2'],
  Qwen3: [
    'qwen3',
    { headDim: 64, ropeScaling: { ropeType: 'yarn', factor: 4, attentionFactor: 1.5, ...SHORT } },
    'qwen2',
  ],
  'Gemma 3': ['gemma3_text', { ...GEMMA, numHiddenLayers: 7, ropeScaling: { ropeType: 'linear', factor: 8 } }, 'gemma'],
  'Gemma 3 with its own pattern': ['gemma3_text', { ...GEMMA, slidingWindowPattern: 2 }, 'gemma'],
};

/** Moves weights far from their starting values, so that none can be left out unnoticed. */
export function shaken(module, spread = 0.1) {
  for (const parameter of module.parameters()) noGrad(() => parameter.add_(randnLike(parameter).mul(spread)));
  return module;
}

export function tinyModel(modelType, settings) {
  manualSeed(0);
  return shaken(AutoModelForCausalLM.fromConfig(modelType, { ...SIZES, ...settings }).eval());
}

export const IDS = Array.from({ length: 40 }, (_, index) => 5 + ((37 * index) % 290));

export const logitsOf = (model, ids = IDS) => noGrad(() => model.forward(ids));

/** The size of the difference, as a share of the size of `expected`. */
export const errorOf = (actual, expected) =>
  Math.sqrt(actual.sub(expected).pow(2).sum().item() / expected.pow(2).sum().item());

/** A copy of a fixture. `change` gets its bytes, and a function that says where a key or a tensor's name ends. */
export function changed(name, change) {
  const bytes = readFileSync(fixture(`gguf/${name}.gguf`));
  const after = (key) => {
    const length = Buffer.from(BigUint64Array.of(BigInt(key.length)).buffer);
    const start = bytes.indexOf(Buffer.concat([length, Buffer.from(key)]));
    assert.ok(start >= 0, `the file has no ${key}`);
    return start + 8 + key.length;
  };
  const result = change(bytes, after);
  return scratchFile('changed.gguf', result instanceof Uint8Array ? result : bytes);
}
