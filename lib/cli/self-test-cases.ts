// What `weft doctor --test` adds to a back end's suite: the sizes and types at which a GPU takes its fast paths.

import { type Case, floats, indices, type Sample } from '../backend/suite-cases.js';
import { compile } from '../compile/index.js';
import * as weft from '../core/index.js';
import type { Tensor } from '../core/index.js';
import { ops } from '../core/tensor.js';
import { QuantizedWeight, WEIGHT_FORMATS } from '../nn/quantized-weight.js';
import { AdamW } from '../optim/index.js';

const TOLERANCES = { float32: 1e-3, float16: 0.02, bfloat16: 0.1 };
const attend = weft.scaledDotProductAttention;

/** One case for each float type. Floats go in as that type, and come out as float32. */
function inEachType(name: string, inputs: Sample[], run: Case['run']): Case[] {
  return Object.entries(TOLERANCES).map(([dtype, tolerance]) => ({
    name: `${name} in ${dtype}`,
    inputs,
    tolerance,
    run: (...given) => run(...given.map((x) => (x.dtype === 'float32' ? x.to(dtype as weft.DType) : x))).to('float32'),
  }));
}

function products(): Case[] {
  return [
    ...inEachType('a layer', [floats(256, 192), floats(320, 192), floats(320)], weft.linear),
    ...inEachType('batched matrices', [floats(3, 130, 72), floats(3, 72, 136)], weft.matmul),
    ...inEachType('one token', [floats(1, 512), floats(300, 512), floats(300)], weft.linear),
    ...inEachType('a few tokens', [floats(3, 264), floats(264, 512)], weft.matmul),
  ];
}

function quantized(): Case[] {
  return WEIGHT_FORMATS.flatMap((format) =>
    [1, 40].map((rows) => ({
      name: `${rows} by ${format} weights`,
      inputs: [floats(rows, 512)],
      // The CPU rounds the inputs to 8 bits.
      tolerance: 0.05,
      run(x) {
        const { parts, shape } = QuantizedWeight.quantize(weft.randn([80, 512], { device: 'cpu' }), format);
        const moved = Object.values(parts).map((part) => part.to(x.device));
        return new QuantizedWeight(format, shape, moved).linear(x);
      },
    })),
  );
}

function attention(): Case[] {
  const [length, padding] = [136, 30];
  const heads = [floats(2, 4, length, 64), floats(2, 2, length, 64), floats(2, 2, length, 64)];
  const allowed = ({ device }: Tensor, ...shape: number[]): Tensor => weft.ones(shape, { device, dtype: 'bool' });
  const settings: Record<string, (q: Tensor) => weft.AttentionOptions> = {
    causal: () => ({ isCausal: true }),
    padded: ({ device }) => {
      const ends = weft.tensor([length, length - padding], { device }).reshape([2, 1, 1, 1]);
      return { attnMask: weft.arange(length, { device }).lt(ends) };
    },
    'with dropout': () => ({ isCausal: true, dropoutP: 0.1 }),
    'in a window': (q) => ({ attnMask: allowed(q, length, length).tril().triu(-31) }),
  };
  return Object.entries(settings).flatMap(([name, options]) =>
    inEachType(`attention, ${name},`, heads, (q, k, v) => attend(q, k, v, { ...options(q), enableGqa: true })),
  );
}

function decoding(): Case[] {
  const [token, cache] = [floats(2, 2, 1, 64), floats(2, 2, 600, 64)];
  return [undefined, 100].flatMap((window) =>
    inEachType(
      window ? 'a step in a window' : 'a step',
      [floats(2, 8, 1, 64), token, token, cache, cache],
      (...given) =>
        weft.noGrad(() => {
          const [q, k, v, keys, values] = given.map((x) => x.clone());
          const ends = weft.tensor([570, 41], { dtype: 'int64', device: q.device });
          const [cos, sin] = ops.rotaryTable(weft.rand([2, 1, 1, 32], { device: 'cpu' }).to(q.device), false);
          return ops.cachedAttention(q, k, v, keys, values, ends, null, null, cos, sin, null, 0.125, window, 600);
        }),
    ),
  );
}

function norms(): Case[] {
  const [rows, width, images, channels] = [floats(48, 768), floats(768), floats(4, 32, 12, 12), floats(32)];
  return [
    ...inEachType('layerNorm', [rows, width, width], (x, weight, bias) => weft.layerNorm(x, weight, bias)),
    ...inEachType('rmsNorm', [rows, width], (x, weight) => weft.rmsNorm(x, weight)),
    ...inEachType('groupNorm', [images, channels], (x, weight) => weft.groupNorm(x, 8, { weight })),
    ...inEachType('batchNorm', [images, channels], (x, weight) =>
      weft.batchNorm(x, null, null, { weight, training: true }),
    ),
  ];
}

function losses(): Case[] {
  // As GPT-2's is, this vocabulary is odd.
  const [words, rows] = [5027, 32];
  return [
    ...inEachType('softmax', [floats(rows, words)], (x) => x.logSoftmax()),
    ...inEachType(
      'a head and its loss',
      [floats(rows, 64), floats(words, 64), indices(words, rows)],
      (x, weight, labels) => weft.crossEntropyLoss(weft.linear(x, weight.mul(1 / 16)), labels),
    ),
  ];
}

function images(): Case[] {
  const x = floats(2, 32, 14, 14);
  return [
    ...inEachType('conv2d', [x, floats(64, 32, 3, 3), floats(64)], (a, w, b) => weft.conv2d(a, w, b, { padding: 1 })),
    ...inEachType('a depthwise conv2d', [x, floats(32, 1, 3, 3)], (a, w) => weft.conv2d(a, w, null, { groups: 32 })),
    ...inEachType('pooling', [x], (a) => weft.avgPool2d(weft.maxPool2d(a, 2), 2)),
  ];
}

/** Enough steps that the last are replayed, and on CUDA captured. Gives their losses. */
function trainCompiled(x: Tensor, ...given: Tensor[]): Tensor {
  const weights = given.map((weight) => weight.detach().mul(0.1).setRequiresGrad(true));
  const optimizer = new AdamW(weights, { lr: 0.01 });
  const step = compile((input: Tensor) => {
    optimizer.zeroGrad();
    const hidden = weft.dropout(weft.linear(input, weights[0]).gelu(), 0.1);
    const loss = weft.mseLoss(weft.layerNorm(input.add(weft.linear(hidden, weights[1]))), input.flip(1));
    loss.backward();
    optimizer.step();
    return loss.detach();
  });
  return weft.stack(Array.from({ length: 10 }, () => step(x.detach())));
}

export const modelCases = (): Record<string, Case[]> => ({
  Products: products(),
  'Packed weights': quantized(),
  Attention: attention(),
  Decoding: decoding(),
  Norms: norms(),
  Losses: losses(),
  Images: images(),
  Compiling: [
    {
      name: 'training',
      inputs: [floats(64, 64), floats(128, 64), floats(64, 128)],
      run: trainCompiled,
      tolerance: 2e-3,
    },
  ],
});
