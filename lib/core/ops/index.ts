// The ops, a family to a file. A file exports the family's functions, and adds its methods to Tensor.

import { noGrad } from '../modes.js';
import { Tensor } from '../tensor.js';
import { empty, full, ones, rand, randn, zeros } from './create.js';
import './elementwise.js';
import './format.js';
import './in-place.js';
import './indexing.js';
import { cat, stack } from './rearrange.js';
import './reduction.js';
import './shape.js';
import './shorthand.js';
import './special.js';

export * from './activation.js';
export * from './create.js';
export * from './distance.js';
export * from './elementwise-functions.js';
export * as fft from './fft.js';
export * as linalg from './linalg.js';
export * from './loss.js';
export * from './norm.js';
export * from './product.js';
export * from './rearrange.js';
export * from './reduction-functions.js';
export * from './sampling.js';
export * from './spatial.js';
export * from './spectrogram.js';
export * from './statistics.js';
export type { Index, SliceIndex, Subscript } from './indexing.js';
export type { Dims, Ranked } from './reduction.js';

Object.assign(Tensor, { zeros, ones, empty, full, rand, randn, stack, cat, noGrad });
declare module '../tensor.js' {
  // eslint-disable-next-line @typescript-eslint/no-namespace -- the only way to declare static members from outside
  namespace Tensor {
    const zeros: typeof import('./create.js').zeros;
    const ones: typeof import('./create.js').ones;
    const empty: typeof import('./create.js').empty;
    const full: typeof import('./create.js').full;
    const rand: typeof import('./create.js').rand;
    const randn: typeof import('./create.js').randn;
    const stack: typeof import('./rearrange.js').stack;
    const cat: typeof import('./rearrange.js').cat;
    const noGrad: typeof import('../modes.js').noGrad;
  }
}
