// The calls that the sweep of ops times, by kind. A row is the name of a function or method, and its arguments.
//
// PyTorch runs the op of the same name in snake_case, unless ops.py names another. A row with a `leaf` or a `layer` is
// timed with its backward.

import type { DType } from '@weft-ml/framework';

/** Floats are uniform from `low` or 0.1 to 1.1, and integers from `low` or 0 up to `high`. */
export interface TensorSpec {
  shape: number[];
  dtype: DType;
  low?: number;
  high?: number;
  /** Added to each matrix's diagonal. */
  diagonal?: number;
  /** The tensor is a view with its dims in this order. */
  permute?: number[];
  requiresGrad?: boolean;
}

export interface LayerSpec {
  layer: 'LSTM' | 'GRU';
  args: [inputSize: number, hiddenSize: number, options?: object];
}

export type Row = [name: string, ...args: unknown[]];

const of =
  (dtype: DType, high?: number) =>
  (...shape: number[]): TensorSpec => ({ shape, dtype, high });
const [f32, f64, f16, bf16] = [of('float32'), of('float64'), of('float16'), of('bfloat16')];
const [bool, u8, i32, i64] = [of('bool', 2), of('uint8', 256), of('int32', 1000), of('int64', 1000)];
const index = (high: number, ...shape: number[]): TensorSpec => of('int64', high)(...shape);
const leaf = (...shape: number[]): TensorSpec => withGrad(f32(...shape));
const withGrad = (spec: TensorSpec): TensorSpec => ({ ...spec, requiresGrad: true });
const permuted = (spec: TensorSpec, ...permute: number[]): TensorSpec => ({ ...spec, permute });
const from = (low: number, spec: TensorSpec): TensorSpec => ({ ...spec, low });
const definite = (spec: TensorSpec): TensorSpec => ({ ...spec, diagonal: spec.shape.at(-1) });
const layer = (layer: LayerSpec['layer'], ...args: LayerSpec['args']): LayerSpec => ({ layer, args });

export const KINDS: Record<string, Row[]> = {
  map: [
    ['mul', f32(1500, 900), f32(1500, 900)],
    ['mul', f32(60, 90), f32(60, 90)],
    ['sub', leaf(250_000, 5), leaf(5)],
    ['div', leaf(24, 48, 30, 30), leaf(48, 1, 1)],
    ['mul', f32(1100, 1100), permuted(f32(1100, 1100), 1, 0)],
    ['mul', f16(1500, 900), f16(1500, 900)],
    ['sub', i64(1500, 500), i64(1500, 500)],
    ['maximum', u8(1500, 2000), u8(1500, 2000)],
    ['remainder', i32(1500, 500), 7],
    ['lt', f32(1500, 900), f32(900)],
    ['logicalOr', bool(1500, 2000), bool(1500, 2000)],
    ['where', bool(1500, 900), leaf(1500, 900), leaf(900)],
    ['clamp', leaf(1500, 900), 0.3, 0.8],
    ['to', u8(16, 3, 200, 200), 'float32'],
    ['to', f32(1500, 900), 'float16'],
    ['to', f32(1500, 900), 'int64'],
    ['exp', f32(1500, 900)],
    ['log1p', f32(1500, 900)],
    ['cos', f32(1500, 900)],
    ['atan', f32(1500, 900)],
    ['pow', f32(1500, 500), f32(1500, 500)],
    ['erfc', f32(1500, 900)],
    ['lgamma', leaf(1500, 500)],
    ['hardswish', leaf(1500, 900)],
    ['gelu', leaf(1500, 900)],
    ['elu', leaf(1500, 900)],
    ['selu', from(-1, f32(1500, 900))],
    ['prelu', f32(24, 48, 30, 30), f32(48)],
    ['glu', f32(1500, 900), 1],
    ['hypot', f32(1500, 900), f32(1500, 900)],
    ['addcmul', f32(1500, 900), f32(1500, 900), f32(1500, 900)],
    ['lerp_', f32(1500, 900), f32(1500, 900), 0.1],
    ['log', f64(1500, 500)],
    ['sigmoid', f64(1500, 500)],
    ['erf', f64(1500, 500)],
    ['dropout', leaf(1500, 900), 0.2],
    ['randnLike', f32(1500, 900)],
  ],
  copy: [
    ['contiguous', permuted(f32(1300, 1100), 1, 0)],
    ['contiguous', permuted(u8(12, 200, 200, 3), 0, 3, 1, 2)],
    ['contiguous', permuted(f32(12, 40, 50, 50), 0, 2, 3, 1)],
    ['contiguous', permuted(f32(12, 200, 10, 48), 0, 2, 1, 3)],
    ['flip', f32(12, 3, 200, 200), [3]],
    ['roll', f32(1500, 900), 17, 1],
    ['cat', [leaf(40_000, 10), leaf(40_000, 6)], 1],
    ['stack', [f32(700, 900), f32(700, 900)], 2],
    ['tile', f32(300, 60), [5, 12]],
    ['tril', f32(1100, 1100)],
    ['pixelUnshuffle', f32(12, 24, 60, 60), 2],
  ],
  reduce: [
    ['sum', f32(1500, 900)],
    ['sum', f32(1500, 900), 0],
    ['mean', f32(250_000, 5), 1],
    ['mean', f32(250_000, 5), 0],
    ['mean', leaf(24, 48, 30, 30), [0, 2, 3]],
    ['nansum', f32(1500, 900), 1],
    ['sum', bf16(1500, 900), 1],
    ['sum', bool(1500, 2000), 1],
    ['any', bool(1500, 2000), 0],
    ['min', leaf(1500, 900), 1],
    ['std', f32(1500, 900), 0],
    ['norm', leaf(1500, 900), 2, 1],
    ['logsumexp', f32(60_000, 20), 1],
    ['cumsum', f32(1500, 900), 0],
    ['cummax', f32(1500, 900), 1],
    ['logcumsumexp', f32(600, 900), 1],
    ['cumprod', f32(40_000, 30), 1],
    ['softmax', leaf(100_000, 12), 1],
    ['logSoftmax', leaf(12, 20, 70, 70), 1],
    ['layerNorm', leaf(6000, 200), leaf(200), leaf(200)],
    ['groupNorm', leaf(24, 48, 30, 30), 6],
    ['ctcLoss', leaf(200, 24, 30), from(1, index(30, 24, 40)), from(150, index(200, 24)), from(20, index(40, 24))],
    ['crossEntropyLoss', leaf(400, 3000), index(3000, 400)],
  ],
  indexing: [
    ['indexSelect', leaf(9000, 200), 0, index(9000, 5000)],
    ['indexSelect', f32(1500, 900), 1, index(900, 600)],
    ['indexAdd', f32(3000, 100), 0, index(3000, 12_000), f32(12_000, 100)],
    ['gather', leaf(1500, 900), 1, index(900, 1500, 300)],
    ['scatter', f32(1500, 900), 1, index(900, 1500, 300), 0],
    ['scatterAdd', f32(1500, 300), 0, index(1500, 2500, 300), f32(2500, 300)],
    ['scatterReduce', f32(1500, 300), 0, index(1500, 2500, 300), leaf(2500, 300), 'amax'],
    ['scatterReduce', f32(1500, 300), 0, index(1500, 2500, 300), f32(2500, 300), 'mean', { includeSelf: false }],
    ['index', leaf(1500, 900), index(1500, 200_000), index(900, 200_000)],
    ['repeatInterleave', f32(400, 900), 3, 0],
    ['oneHot', index(150, 6000), 150],
    ['pad', leaf(12, 24, 60, 60), [2, 2, 2, 2]],
    ['pad', leaf(12, 24, 60, 60), [3, 3, 3, 3], { mode: 'reflect' }],
    ['interpolate', leaf(12, 24, 30, 30), { scaleFactor: 2 }],
    ['interpolate', leaf(12, 24, 30, 30), { scaleFactor: 2, mode: 'bilinear' }],
    ['interpolate', f32(6, 3, 300, 400), { size: [190, 190], mode: 'bilinear' }],
    ['adaptiveAvgPool2d', leaf(12, 96, 26, 26), 7],
    ['maxPool2d', leaf(12, 24, 60, 60), 3, { stride: 2, padding: 1 }],
    ['avgPool2d', leaf(12, 24, 60, 60), 2],
    ['gridSample', leaf(12, 24, 50, 50), from(-1.1, leaf(12, 50, 50, 2))],
    ['gridSample', f32(12, 3, 200, 200), from(-1.1, f32(12, 200, 200, 2))],
  ],
  selection: [
    ['argmax', f32(24, 50_000), 1],
    ['argmin', f32(1500, 900), 0],
    ['argmax', f32(100_000, 12), 1],
    ['topk', f32(24, 50_000), 40],
    ['topk', f32(20_000, 60), 3],
    ['sort', f32(300, 900)],
    ['argsort', f32(200_000)],
    ['median', f32(600, 900), 1],
    ['quantile', f32(600, 900), 0.9, 1],
    ['unique', i64(200_000)],
    ['bincount', i64(600_000)],
    ['nonzero', bool(900, 700)],
    ['maskedSelect', f32(900, 700), bool(900, 700)],
    ['multinomial', f32(12, 50_000), 1],
    ['randperm', 200_000],
  ],
  product: [
    ['matmul', f32(700, 700), f32(700, 700)],
    ['matmul', f32(72, 72), f32(72, 72)],
    ['matmul', f32(20_000, 4, 4), f32(20_000, 4, 4)],
    ['matmul', f32(600, 20, 24), f32(600, 24, 20)],
    ['matmul', f32(100_000, 12), f32(12, 6)],
    ['matmul', permuted(f32(50_000, 24), 1, 0), f32(50_000, 24)],
    ['matmul', f32(2500, 900), f32(900)],
    ['matmul', f64(400, 400), f64(400, 400)],
    ['dot', f32(1_000_000), f32(1_000_000)],
    ['cdist', leaf(900, 60), leaf(700, 60)],
    ['linear', f32(3, 900), f32(2500, 900)],
    ['linear', leaf(96, 500), leaf(200, 500), leaf(200)],
    ['linear', leaf(3000, 160), leaf(640, 160), leaf(640)],
    ['scaledDotProductAttention', leaf(6, 6, 200, 48), leaf(6, 6, 200, 48), leaf(6, 6, 200, 48), { isCausal: true }],
    ['scaledDotProductAttention', leaf(96, 4, 20, 24), leaf(96, 4, 20, 24), leaf(96, 4, 20, 24)],
    ['scaledDotProductAttention', f32(2, 10, 1, 64), f32(2, 10, 1500, 64), f32(2, 10, 1500, 64)],
  ],
  convolution: [
    ['conv2d', leaf(12, 80, 26, 26), leaf(80, 80, 3, 3), null, { padding: 1 }],
    ['conv2d', leaf(12, 80, 26, 26), leaf(240, 80, 1, 1)],
    ['conv2d', leaf(12, 120, 26, 26), leaf(120, 1, 3, 3), null, { padding: 1, groups: 120 }],
    ['conv2d', leaf(12, 120, 26, 26), leaf(120, 1, 5, 5), null, { padding: 2, stride: 2, groups: 120 }],
    ['conv2d', leaf(12, 96, 26, 26), leaf(96, 8, 3, 3), null, { padding: 1, groups: 12 }],
    ['conv2d', f32(6, 3, 160, 160), leaf(40, 3, 7, 7), null, { padding: 3, stride: 2 }],
    ['conv2d', leaf(6, 40, 40, 40), leaf(40, 40, 3, 3), null, { padding: 3, dilation: 3 }],
    ['conv1d', leaf(12, 60, 700), leaf(90, 60, 5), leaf(90)],
    ['conv3d', leaf(3, 24, 14, 26, 26), leaf(40, 24, 3, 3, 3), leaf(40), { padding: 1 }],
    ['convTranspose2d', leaf(12, 80, 20, 20), leaf(80, 40, 4, 4), null, { stride: 2, padding: 1 }],
  ],
  linalg: [
    ['linalg.cholesky', definite(f32(500, 500))],
    ['linalg.cholesky', definite(leaf(300, 300))],
    ['linalg.cholesky', definite(f32(200, 24, 24))],
    ['linalg.solve', definite(f32(500, 500)), f32(500, 12)],
    ['linalg.solve', definite(leaf(200, 24, 24)), leaf(200, 24, 3)],
    ['linalg.svd', f32(200, 200)],
    ['linalg.svd', leaf(40, 30, 20), false],
    ['linalg.lstsq', f32(2000, 100), f32(2000, 4)],
    ['fft.rfft', f32(600, 1024)],
    ['fft.rfft2', f32(24, 128, 128)],
    ['fft.rfft', leaf(3000, 400)],
  ],
  recurrent: [
    ['forward', layer('LSTM', 100, 150), f32(50, 20, 100)],
    ['forward', layer('LSTM', 40, 60, { bidirectional: true }), f32(150, 2, 40)],
    ['forward', layer('GRU', 100, 150, { numLayers: 2 }), f32(50, 20, 100)],
  ],
  embedding: [
    ['embedding', index(30_000, 24, 200), f32(30_000, 300)],
    ['embedding', index(30_000, 24, 200), leaf(30_000, 300)],
    ['embedding', index(400_000, 600, 25), leaf(400_000, 12)],
    ['embedding', index(90, 60, 300), leaf(90, 100)],
    ['embeddingBag', index(30_000, 600, 25), f32(30_000, 100)],
    ['embeddingBag', index(30_000, 600, 25), leaf(30_000, 100), { mode: 'sum' }],
  ],
  bfloat16: [
    ['matmul', bf16(700, 700), bf16(700, 700)],
    ['linear', bf16(1, 900), bf16(2500, 900)],
    ['linear', withGrad(bf16(900, 320)), withGrad(bf16(960, 320))],
    ['conv2d', bf16(12, 80, 26, 26), bf16(80, 80, 3, 3)],
    ['scaledDotProductAttention', bf16(6, 6, 200, 48), bf16(6, 6, 200, 48), bf16(6, 6, 200, 48)],
  ],
};
