// Products, norms, attention and recurrent layers.

import type { DType } from '../../core/index.js';
import { type Attributes, type Edge, type Graph, type Size, unsupported } from '../graph.js';
import { fixed, isFloating, listed, roomy, upTo, Value } from '../value.js';
import { einsum } from './einsum.js';
import type { Rules } from './rule.js';

type Optional = Value | null | undefined;

/** A weight that may be left out, in which case all of it is `fallback`. */
const orElse = (g: Graph, given: Optional, fallback: number, shape: readonly Size[]): string =>
  given ? g.as(given, g.dtype) : g.op('Expand', [g.as(fallback, g.dtype), g.list(shape)]);

const swapLastTwo = (g: Graph, x: Edge, dims: number): string =>
  g.op('Transpose', [x], { perm: [...upTo(dims - 2), dims - 1, dims - 2] });

function product(g: Graph, operands: Value[], multiply: (inputs: string[]) => string): string {
  const dtype = roomy(g.dtype);
  return g.cast(multiply(operands.map((x) => g.as(x, dtype))), g.dtype, dtype);
}

const matmul = (g: Graph, a: Value, b: Value): string => product(g, [a, b], (inputs) => g.op('MatMul', inputs));

/** Gives each query head the key or value head that its group shares. */
function forEachHead(g: Graph, x: Value, query: Value, dtype: DType): string {
  const [heads, shared] = [query, x].map((each) => (each.dims < 3 ? 1 : each.shape.at(-3)));
  if (heads === shared || heads === 1 || shared === 1) return g.as(x, dtype);
  if (!heads || !shared) return unsupported('enableGqa and a dynamic number of heads');
  return g.op('Gather', [g.as(x, dtype), g.list(upTo(heads).map((head) => Math.floor((head * shared) / heads)))], {
    axis: -3,
  });
}

/** What is added to the scores: 0 or the mask's own number where a key is seen, and -Infinity where it is hidden. */
function attentionBias(g: Graph, mask: Optional, causal: [Size, Size] | undefined, dtype: DType): string | undefined {
  const [zero, hidden] = [g.as(0, dtype), g.as(-Infinity, dtype)];
  const bias = mask ? (mask.dtype === 'bool' ? g.op('Where', [mask, zero, hidden]) : g.as(mask, dtype)) : undefined;
  if (!causal) return bias;
  const isEarlier = g.op('GreaterOrEqual', [g.unsqueeze(g.range(causal[0]), [1]), g.range(causal[1])]);
  return g.op('Where', [isEarlier, bias ?? zero, hidden]);
}

/** Each cell's node and its attributes, and for each of ONNX's gates, which of PyTorch's it is. */
const CELLS: Record<string, [type: string, attributes: Attributes, gates: number[]]> = {
  lstm: ['LSTM', {}, [0, 3, 1, 2]],
  gru: ['GRU', { linear_before_reset: 1 }, [1, 0, 2]],
  tanh: ['RNN', {}, [0]],
  relu: ['RNN', { activations: { strings: ['Relu'] } }, [0]],
};

export const LAYERS = {
  matmul,
  mm: matmul,
  bmm: matmul,
  mv: matmul,
  dot: matmul,
  det: (g, x) => g.op('Det', [g.as(x, g.dtype)]),
  einsum: (g, equation, operands) => einsum(g, equation, listed(operands)),
  linear: (g, x, weight, bias) =>
    product(g, bias ? [x, weight, bias] : [x, weight], ([input, matrix, shift]) => {
      if (x.dims === 2 && weight.dims === 2 && isFloating(g.dtype))
        return g.op('Gemm', [input, matrix, shift], { transB: 1 });
      const plain = g.op('MatMul', [input, weight.dims === 1 ? matrix : swapLastTwo(g, matrix, 2)]);
      return shift ? g.op('Add', [plain, shift]) : plain;
    }),

  layerNorm(g, x, weight, bias, eps) {
    const count = Math.max((weight ?? bias)?.dims ?? 1, 1);
    const inputs = [g.as(x, g.dtype), orElse(g, weight, 1, g.sizes(x).slice(-count)), bias && g.as(bias, g.dtype)];
    return g.op('LayerNormalization', inputs, { axis: -count, epsilon: { float: fixed(eps) } });
  },
  batchNorm(g, x, mean, variance, weight, bias, _training, _momentum, eps) {
    const statistics = [weight, bias, mean, variance].map((given, i) =>
      orElse(g, given, i === 0 ? 1 : 0, [g.dim(x, 1)]),
    );
    return g.op('BatchNormalization', [g.as(x, g.dtype), ...statistics], { epsilon: { float: fixed(eps) } });
  },

  scaledDotProductAttention(g, query, key, value, mask, _dropoutP, isCausal, scale, enableGqa) {
    // Scores overflow 16 bits.
    const dtype = g.dtype === 'float64' ? 'float64' : 'float32';
    const [keys, values] = [key, value].map((x) => (enableGqa ? forEachHead(g, x, query, dtype) : g.as(x, dtype)));
    const width = g.dim(query, -1);
    const usual =
      width instanceof Value ? g.op('Reciprocal', [g.op('Sqrt', [g.as(width, dtype)])]) : g.as(width ** -0.5, dtype);
    const products = g.op('MatMul', [g.as(query, dtype), swapLastTwo(g, keys, key.dims)]);
    const scores = g.op('Mul', [products, scale === undefined || scale === null ? usual : g.as(scale, dtype)]);
    const bias = attentionBias(g, mask, isCausal ? [g.dim(query, -2), g.dim(key, -2)] : undefined, dtype);
    const mix = (shift?: string): string =>
      g.op('MatMul', [g.op('Softmax', [shift ? g.op('Add', [scores, shift]) : scores], { axis: -1 }), values]);
    if (!mask) return g.cast(mix(bias), g.dtype, dtype);

    // A query that sees no key, such as padding on the left, gives zeros where a softmax would give NaN.
    const isHidden = g.cast(g.op('Equal', [g.unsqueeze(bias!, upTo(1 - mask.dims)), g.as(-Infinity, dtype)]), 'int32');
    const [isBlind, zero] = [
      g.cast(g.op('ReduceMin', [isHidden, g.list([-1])], { keepdims: 1 }), 'bool'),
      g.as(0, dtype),
    ];
    return g.cast(g.op('Where', [isBlind, zero, mix(g.op('Where', [isBlind, zero, bias]))]), g.dtype, dtype);
  },

  /** lib/nn/recurrent.ts also sends it an `RNN`, and lengths, neither of which the op itself takes. */
  recurrentLayer(g, cell, fromInput, initial, weight, bias, reverse, lengths?: Value) {
    // ONNX's layers also take the product that Weft computes beforehand.
    if (fromInput.origin?.op !== 'linear') return unsupported('packed sequences. Pass { lengths } as a tensor');
    const [x, inputWeight, inputBias] = fromInput.origin.args as [Value, Value, Optional];
    const [[type, own, order], size] = [CELLS[cell], weight.shape[1]!];
    const reordered = (stacked: Optional): string => {
      const gates = orElse(g, stacked, 0, [order.length * size]);
      return g.op(
        'Concat',
        order.map((gate) => g.slice(gates, 0, gate * size, (gate + 1) * size)),
        { axis: 0 },
      );
    };
    const biases = g.op('Concat', [reordered(inputBias), reordered(bias)], { axis: 0 });
    const weights = [reordered(inputWeight), reordered(weight), biases].map((edge) => g.unsqueeze(edge, [0]));
    // They have a dim for the direction, and always one for the batch.
    const isBatch = x.dims === 3;
    const state = listed(initial).map((part) => g.unsqueeze(g.as(part, g.dtype), isBatch ? [0] : [0, 1]));
    const inputs = [
      g.unsqueeze(g.as(x, g.dtype), isBatch ? [] : [1]),
      ...weights,
      lengths && g.as(lengths, 'int32'),
      ...state,
    ];
    const attributes = {
      hidden_size: size,
      direction: reverse ? 'reverse' : 'forward',
      ...own,
    };
    const [output, ...final] = g.ops(type, inputs, attributes, 1 + state.length);
    return [g.squeeze(output, isBatch ? [1] : [1, 2]), ...final.map((part) => g.squeeze(part, isBatch ? [0] : [0, 1]))];
  },
} satisfies Rules;
