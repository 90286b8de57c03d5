// Small language models, and an oracle for what they write that uses no cache.
import { manualSeed, noGrad, profile } from '@weft-ml/framework';
import { AutoModelForCausalLM, Llama, LoRA } from '@weft-ml/framework/models';
import { casePath } from './families.mjs';

export const loadDecoder = (name, options) =>
  AutoModelForCausalLM.fromPretrained(casePath(`decoders/${name}`), options);

/** Its weights are large enough for each token of a text to matter. */
export function smallLlama(config) {
  manualSeed(0);
  const sizes = { vocabSize: 20, hiddenSize: 16, intermediateSize: 24, numHiddenLayers: 2, headDim: 8 };
  const heads = { numAttentionHeads: 4, numKeyValueHeads: 2 };
  return new Llama({ ...sizes, ...heads, initializerRange: 0.4, eosTokenId: null, ...config }).eval();
}

/** Adapters that change the text. They are left on the model. */
export function strongAdapters(model, options) {
  const lora = new LoRA(model, options);
  noGrad(() => lora.parameters().forEach((parameter) => parameter.uniform_(-0.5, 0.5)));
  return lora;
}

export const someIds = (length, seed = 0) =>
  Array.from({ length }, (_, i) => (((i + seed + 3) ** 2 % 101) + seed) % 20);

export const nextLogits = (model, text) => noGrad(() => model.forward(text).select(0, -1));

export function greedyText(model, prompt, count) {
  const text = [...prompt];
  while (text.length < prompt.length + count) text.push(nextLogits(model, text).argmax().item());
  return text;
}

/** How many tokens `work` looked up in the model's embeddings, padding included. */
export function tokensRead(work) {
  const lookups = profile(work).rows.filter(({ kernel, op }) => kernel === 'Gather' && op === 'embedding');
  return lookups.reduce((sum, { calls, shapes }) => sum + calls * Number(/(\d+), \d+\]$/.exec(shapes)[1]), 0);
}
