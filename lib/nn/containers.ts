// Modules that hold other modules, or only pass a tensor along.
import type { Tensor } from '../core/index.js';
import { describeValue } from '../core/options.js';
import { aTensor, check, integer, listOf, nameArguments, readOptions } from '../core/rules.js';
import { Module } from './module.js';
import type { Layer } from './module.js';

/** Modules in order, saved under the keys `0`, `1` and so on. */
export abstract class ModuleSequence<T extends Module> extends Module implements Iterable<T> {
  readonly layers: T[] = [];

  /** Takes the modules spread out, or as one array. */
  constructor(...modules: T[] | [readonly T[]]) {
    super();
    for (const module of modules.flat() as T[]) this.append(module);
  }

  get length(): number {
    return this.layers.length;
  }

  /** The module at `index`; a negative one counts from the end. */
  at(index: number): T {
    const module = Number.isInteger(index) ? this.layers.at(index) : undefined;
    if (module) return module;
    throw new Error(`${this.constructor.name}.at: no index ${describeValue(index)} among ${this.length} modules`);
  }

  /** Adds a module at the end. */
  append(module: T): this {
    if (!((module as unknown) instanceof Module)) {
      const hint = typeof module === 'function' ? '. A class needs `new`' : '';
      const got = describeValue(module);
      throw new Error(`${this.constructor.name}: item ${this.length} must be a Module, got ${got}${hint}`);
    }
    this.layers.push(module);
    return this;
  }

  [Symbol.iterator](): Iterator<T> {
    return this.layers.values();
  }

  protected override stateKey(field: string): string {
    return field === 'layers' ? '' : field;
  }
}

/** Feeds each layer's output to the next. */
export class Sequential extends ModuleSequence<Layer> {
  forward(input: Tensor): Tensor {
    let x = input;
    for (const layer of this.layers) x = layer.forward(x);
    return x;
  }
}

/** A list of modules that you call yourself. A plain array in a field does the same. */
export class ModuleList<T extends Module = Module> extends ModuleSequence<T> {
  // eslint-disable-next-line @typescript-eslint/no-unused-vars -- it takes any inputs, so that every call gets this advice
  forward(...inputs: never[]): never {
    throw new Error('ModuleList: has no forward. Loop over it, or use Sequential');
  }
}

/** Returns its input. */
export class Identity extends Module {
  forward<T>(input: T): T {
    return input;
  }
}

export interface FlattenOptions {
  startDim?: number;
  endDim?: number;
}

/** Merges a range of dims: by default, all but the batch. */
export class Flatten extends Module {
  readonly startDim: number;
  readonly endDim: number;

  constructor(startDim?: number, endDim?: number);
  constructor(options: FlattenOptions);
  constructor(...args: unknown[]) {
    super();
    const options = nameArguments<FlattenOptions>('Flatten', args, ['startDim', 'endDim']);
    ({ startDim: this.startDim, endDim: this.endDim } = readOptions<Required<FlattenOptions>>('Flatten', options, {
      startDim: [integer, 1],
      endDim: [integer, -1],
    }));
  }

  forward(input: Tensor): Tensor {
    return check('Flatten', 'the input', input, aTensor).flatten(this.startDim, this.endDim);
  }
}

/** Splits one dim into several. One of their sizes may be -1. */
export class Unflatten extends Module {
  constructor(
    readonly dim: number,
    readonly unflattenedSize: readonly number[],
  ) {
    super();
    check('Unflatten', 'dim', dim, integer);
    check('Unflatten', 'unflattenedSize', unflattenedSize, listOf(integer));
  }

  forward(input: Tensor): Tensor {
    return check('Unflatten', 'the input', input, aTensor).unflatten(this.dim, this.unflattenedSize);
  }
}
