// Matrix products, and the ops that are built on them.

import { asAttentionMask } from '../masks.js';
import { describeValue } from '../options.js';
import { addMethods, ops, type Tensor } from '../tensor.js';
import { asIndex, type Index } from './indexing.js';

const MAX_DIMS = 64;

export interface AttentionOptions {
  /** Broadcasts to `[..., queries, keys]`. A bool mask says where to attend; a float one is added to the scores. */
  attnMask?: Tensor | null;
  dropoutP?: number;
  /** Query `i` attends to keys 0 to `i`. */
  isCausal?: boolean;
  /** By default 1 / sqrt(features). */
  scale?: number;
  /** Lets groups of query heads share a key and value head. */
  enableGqa?: boolean;
}

export interface EmbeddingBagOptions {
  /** Where each bag starts in a 1-d input. A 2-d input has a bag in each row instead. */
  offsets?: Index | null;
  /** By default `'mean'`. An empty bag gives zeros. */
  mode?: 'sum' | 'mean' | 'max';
  /** A factor for each id, in mode `'sum'`. */
  perSampleWeights?: Tensor | null;
  /** Whether `offsets` also says where the last bag ends. */
  includeLastOffset?: boolean;
  /** An id that is left out of every bag. */
  paddingIdx?: number | null;
}

export interface RotaryOptions {
  /** The position of the first step. */
  offset?: number;
  base?: number;
  /** Pairs neighbouring features, rather than the first half with the second as Llama does. */
  interleaved?: boolean;
}

/** The matrix product. Leading dims are a batch, and broadcast. */
export function matmul(input: Tensor, other: Tensor): Tensor {
  return ops.matmul(input, other);
}

/** `input` times the transpose of `weight` `[out, in]`, plus `bias`. */
export function linear(input: Tensor, weight: Tensor, bias?: Tensor | null): Tensor {
  return ops.linear(input, weight, bias);
}

/** Einstein summation, such as `einsum('bij,bjk->bik', a, b)`. Up to 8 operands go in the cheapest order. */
export function einsum(equation: string, ...operands: Tensor[] | [readonly Tensor[]]): Tensor {
  return ops.einsum(equation, operands.flat());
}

/** The rows of `weight` that `input` names. The row at `paddingIdx` gets no gradient. */
export function embedding(input: Index, weight: Tensor, options?: { paddingIdx?: number | null }): Tensor {
  const { paddingIdx } = options ?? {};
  return ops.embedding(asIndex('embedding', input, weight), weight, paddingIdx);
}

/** The sum, mean or maximum of the rows of `weight` that each bag of ids names. */
export function embeddingBag(input: Index, weight: Tensor, options?: EmbeddingBagOptions): Tensor {
  const { offsets, mode = 'mean', perSampleWeights, includeLastOffset = false, paddingIdx } = options ?? {};
  const [ids, starts] = [input, offsets].map((index) => asIndex('embeddingBag', index, weight));
  return ops.embeddingBag(ids, weight, starts, mode, perSampleWeights, includeLastOffset, paddingIdx);
}

/** Sums products over the last `dims` dims of `a` and the first of `b`, or over two lists of dims. */
export function tensordot(a: Tensor, b: Tensor, dims: number | readonly (readonly number[])[] = 2): Tensor {
  if (typeof dims === 'object' && dims?.length === 2) return ops.tensordot(a, b, dims[0], dims[1]);
  if (typeof dims !== 'number' || !Number.isInteger(dims) || dims < 0 || dims > MAX_DIMS) {
    throw new Error(`tensordot: dims must be a count of dims or two lists of them, got ${describeValue(dims)}`);
  }
  const first = Array.from({ length: dims }, (_, dim) => dim);
  return ops.tensordot(
    a,
    b,
    first.map((dim) => dim - dims),
    first,
  );
}

/** `input1ᵀ W input2 + bias`, for each matrix `W` of `weight` `[out, in1, in2]`. */
export function bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias?: Tensor | null): Tensor {
  return ops.bilinear(input1, input2, weight, bias);
}

/** softmax(query keyᵀ · scale) value, on `[..., heads, time, features]`, without storing all the scores. */
export function scaledDotProductAttention(
  query: Tensor,
  key: Tensor,
  value: Tensor,
  options?: AttentionOptions,
): Tensor {
  const { attnMask, dropoutP = 0, isCausal = false, scale, enableGqa = false } = options ?? {};
  return ops.scaledDotProductAttention(
    query,
    key,
    value,
    asAttentionMask(attnMask),
    dropoutP,
    isCausal,
    scale,
    enableGqa,
  );
}

/** Rotary position embedding of `[..., time, features]`. */
export function rotaryEmbedding(input: Tensor, options?: RotaryOptions): Tensor {
  const { offset = 0, base = 10000, interleaved = false } = options ?? {};
  return ops.rotaryEmbedding(input, offset, base, interleaved);
}

/** `matmul` of two matrices. */
export function mm(input: Tensor, mat2: Tensor): Tensor {
  return ops.mm(input, mat2);
}

/** `matmul` of two batches of matrices, without broadcasting. */
export function bmm(input: Tensor, mat2: Tensor): Tensor {
  return ops.bmm(input, mat2);
}

/** `matmul` of a matrix and a vector. */
export function mv(input: Tensor, vec: Tensor): Tensor {
  return ops.mv(input, vec);
}

/** `matmul` of two vectors. */
export function dot(input: Tensor, tensor: Tensor): Tensor {
  return ops.dot(input, tensor);
}

/** The Kronecker product. */
export function kron(input: Tensor, other: Tensor): Tensor {
  return ops.kron(input, other);
}

/** The cross product of vectors of three elements. */
export function cross(input: Tensor, other: Tensor, dim = -1): Tensor {
  return ops.cross(input, other, dim);
}

export function outer(input: Tensor, vec2: Tensor): Tensor {
  return ops.outer(input, vec2);
}

abstract class ProductMethods {
  /** The matrix product. Leading dims are a batch, and broadcast. */
  matmul(this: Tensor, other: Tensor): Tensor {
    return ops.matmul(this, other);
  }

  outer(this: Tensor, vec2: Tensor): Tensor {
    return ops.outer(this, vec2);
  }

  /** `matmul` of two matrices. */
  mm(this: Tensor, mat2: Tensor): Tensor {
    return ops.mm(this, mat2);
  }

  /** `matmul` of two batches of matrices, without broadcasting. */
  bmm(this: Tensor, mat2: Tensor): Tensor {
    return ops.bmm(this, mat2);
  }

  /** `matmul` of a matrix and a vector. */
  mv(this: Tensor, vec: Tensor): Tensor {
    return ops.mv(this, vec);
  }

  /** `matmul` of two vectors. */
  dot(this: Tensor, tensor: Tensor): Tensor {
    return ops.dot(this, tensor);
  }

  /** The Kronecker product. */
  kron(this: Tensor, other: Tensor): Tensor {
    return ops.kron(this, other);
  }

  /** The cross product of vectors of three elements. */
  cross(this: Tensor, other: Tensor, dim = -1): Tensor {
    return ops.cross(this, other, dim);
  }
}

addMethods(ProductMethods);
declare module '../tensor.js' {
  interface Tensor extends ProductMethods {}
}
