// Methods that give the same elements in another arrangement, most of them as views.

import { isKeywords } from '../arguments.js';
import { checkOptions, onBehalfOf } from '../options.js';
import { addMethods, ops, type Tensor } from '../tensor.js';
import { asIndex } from './indexing.js';

/** A list, given as one array, spread, or under its name. */
type Sizes<Name extends string> = number[] | [readonly number[]] | [Record<Name, number | readonly number[]>];

function listed<Name extends string>(op: string, name: Name, sizes: Sizes<Name>): number | readonly number[] {
  if (sizes.length !== 1) return sizes as number[];
  if (!isKeywords(sizes[0])) return sizes[0] as number | readonly number[];
  checkOptions(op, sizes[0], [name]);
  return (sizes[0] as Record<Name, number | readonly number[]>)[name];
}

abstract class ShapeMethods {
  /** The same elements in another shape; one size may be -1. A view where strides allow, else a copy. */
  reshape(this: Tensor, ...shape: Sizes<'shape'>): Tensor {
    return ops.reshape(this, listed('reshape', 'shape', shape));
  }

  /** The same as `reshape`. */
  view(this: Tensor, ...shape: Sizes<'shape'>): Tensor {
    return onBehalfOf('view', () => ops.reshape(this, listed('view', 'shape', shape)));
  }

  permute(this: Tensor, ...dims: Sizes<'dims'>): Tensor {
    return ops.permute(this, listed('permute', 'dims', dims));
  }

  /** Repeats dims of size 1 without copying. -1 keeps a size. */
  expand(this: Tensor, ...size: Sizes<'size'>): Tensor {
    return ops.expand(this, listed('expand', 'size', size));
  }

  /** The same as `expand`. */
  broadcastTo(this: Tensor, ...size: Sizes<'size'>): Tensor {
    return onBehalfOf('broadcastTo', () => ops.expand(this, listed('broadcastTo', 'size', size)));
  }

  /** A view with some dims in new places, and the others in their order. */
  movedim(this: Tensor, source: number | readonly number[], destination: number | readonly number[]): Tensor {
    return ops.movedim(this, source, destination);
  }

  /** A view of the windows of `size` elements along a dim, `step` apart. A new last dim runs through each. */
  unfold(this: Tensor, dimension: number, size: number, step: number): Tensor {
    return onBehalfOf('unfold', () => ops.slidingWindows(this, dimension, size, step));
  }

  transpose(this: Tensor, dim0 = 0, dim1 = 1): Tensor {
    return ops.transpose(this, dim0, dim1);
  }

  /** Drops dims of size 1: the named ones, or all. */
  squeeze(this: Tensor, ...dim: Sizes<'dim'> | [dim?: number | readonly number[]]): Tensor {
    return ops.squeeze(this, dim.length === 0 ? undefined : listed('squeeze', 'dim', dim as Sizes<'dim'>));
  }

  unsqueeze(this: Tensor, dim: number): Tensor {
    return ops.unsqueeze(this, dim);
  }

  flatten(this: Tensor, startDim = 0, endDim = -1): Tensor {
    return ops.flatten(this, startDim, endDim);
  }

  unflatten(this: Tensor, dim: number, sizes: readonly number[]): Tensor {
    return ops.unflatten(this, dim, sizes);
  }

  /** This tensor if it lies in row-major order, else such a copy. */
  contiguous(this: Tensor): Tensor {
    return ops.contiguous(this);
  }

  narrow(this: Tensor, dim: number, start: number | Tensor, length: number): Tensor {
    return ops.narrow(this, dim, start, length);
  }

  select(this: Tensor, dim: number, index: number): Tensor {
    return ops.select(this, dim, index);
  }

  diagonal(this: Tensor, offset = 0, dim1 = 0, dim2 = 1): Tensor {
    return ops.diagonal(this, offset, dim1, dim2);
  }

  /** A matrix with this vector on a diagonal, or a copy of a diagonal of this matrix. */
  diag(this: Tensor, diagonal = 0): Tensor {
    return ops.diag(this, diagonal);
  }

  /** Zeros, with the last dim of this along a diagonal of two new dims. */
  diagEmbed(this: Tensor, offset = 0, dim1 = -2, dim2 = -1): Tensor {
    return ops.diagEmbed(this, offset, dim1, dim2);
  }

  /** The sum of a matrix's diagonal. */
  trace(this: Tensor): Tensor {
    return ops.trace(this);
  }

  /** Zeros above the diagonal. */
  tril(this: Tensor, diagonal = 0): Tensor {
    return ops.tril(this, diagonal);
  }

  /** Zeros below the diagonal. */
  triu(this: Tensor, diagonal = 0): Tensor {
    return ops.triu(this, diagonal);
  }

  /** A reversed copy. */
  flip(this: Tensor, ...dims: Sizes<'dims'>): Tensor {
    return ops.flip(this, listed('flip', 'dims', dims));
  }

  /** A copy turned by `k` quarter turns, from the first of `dims` towards the second. */
  rot90(this: Tensor, k = 1, dims: readonly number[] = [0, 1]): Tensor {
    return ops.rot90(this, k, dims);
  }

  roll(this: Tensor, shifts: number | readonly number[], dims?: number | readonly number[]): Tensor {
    return ops.roll(this, shifts, dims);
  }

  /** Repeats the whole tensor along each dim. */
  tile(this: Tensor, ...dims: Sizes<'dims'>): Tensor {
    return ops.tile(this, listed('tile', 'dims', dims));
  }

  /** `tile`, with a count for every dim. */
  repeat(this: Tensor, ...repeats: Sizes<'repeats'>): Tensor {
    return ops.repeat(this, listed('repeat', 'repeats', repeats));
  }

  /** Repeats each element. */
  repeatInterleave(this: Tensor, repeats: number | Tensor | readonly number[], dim?: number): Tensor {
    return ops.repeatInterleave(
      this,
      typeof repeats === 'number' ? repeats : asIndex('repeatInterleave', repeats, this),
      dim,
    );
  }

  /** Views of the given size, or sizes. */
  split(this: Tensor, splitSize: number | readonly number[], dim = 0): Tensor[] {
    return Array.isArray(splitSize)
      ? ops.split(this, undefined, splitSize, dim)
      : ops.split(this, splitSize as number, undefined, dim);
  }

  /** At most `chunks` views of equal size, but for the last. */
  chunk(this: Tensor, chunks: number, dim = 0): Tensor[] {
    return ops.chunk(this, chunks, dim);
  }

  /** A view of each slice along a dim. */
  unbind(this: Tensor, dim = 0): Tensor[] {
    return ops.unbind(this, dim);
  }
}

addMethods(ShapeMethods);
declare module '../tensor.js' {
  interface Tensor extends ShapeMethods {}
}
