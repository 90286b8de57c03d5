// Here a parameter holds a tensor instead of being one, so modules need a walk of their own.

import * as weft from '../index.js';
import { adopt, type Tensor } from './tensor.js';

export type ParameterValue = Tensor;

/** Turns gradients on for the tensor that it is given. */
export class Parameter<T = Tensor> {
  #value!: T;

  constructor(
    value: T,
    public name?: string,
  ) {
    this.value = value;
  }

  get value(): T {
    return this.#value;
  }

  /** Only a leaf keeps a gradient, so the result of recorded ops is taken off the tape. */
  set value(value: T) {
    const leaf = value instanceof weft.Tensor && (value.isLeaf ? value : value.detach()).setRequiresGrad(true);
    this.#value = leaf ? (adopt(leaf) as T) : value;
  }

  get grad(): Tensor | null {
    return this.#value instanceof weft.Tensor ? adopt(this.#value.grad) : null;
  }

  /** Makes test runners compare the values, as they do a tensor's. */
  get [Symbol.toStringTag](): string {
    return this.#value instanceof weft.Tensor ? this.#value[Symbol.toStringTag] : 'Parameter';
  }

  /** Replaces the tensor. Optimizers follow. */
  update(value: T): void {
    this.value = value;
  }
}

/** A module's fields of one class by name, and then the items of its arrays, which are often the same ones again. */
function membersOf<T>(module: Module, kind: abstract new (...values: never[]) => T): [string, T][] {
  const fields: [string, unknown][] = Object.entries(module);
  const items = fields.flatMap(([field, list]) =>
    Array.isArray(list) ? list.map((item, index): [string, unknown] => [`${field}.${index}`, item]) : [],
  );
  return [...fields, ...items].filter((entry): entry is [string, T] => entry[1] instanceof kind);
}

/** The first name of each value. */
function distinct<T>(entries: [string, T][]): [string, T][] {
  const names = new Map<T, string>();
  for (const [name, value] of entries) if (!names.has(value)) names.set(value, name);
  return [...names].map(([value, name]) => [name, value]);
}

/**
 * Makes a function that calls `visit` on each child of a module. A child's own method is called, since it may be an
 * override. The modules on the way down are passed over, so a child may refer to its parent.
 */
function overChildren<T>(visit: (child: Module, name: string) => T): (module: Module) => T[] {
  const ancestors: Module[] = [];
  return (module) => {
    ancestors.push(module);
    try {
      const children = distinct(membersOf(module, Module)).filter(([, child]) => !ancestors.includes(child));
      return children.map(([name, child]) => visit(child, name));
    } finally {
      ancestors.pop();
    }
  };
}

const below = {
  parameters: overChildren((child) => child.parameters()),
  namedParameters: overChildren((child, prefix) =>
    child.namedParameters().map(([name, parameter]): [string, Parameter] => [`${prefix}.${name}`, parameter]),
  ),
  modules: overChildren((child) => child.modules()),
  train: overChildren((child) => child.train()),
  eval: overChildren((child) => child.eval()),
};

export class Module {
  training = true;

  /** A module's own come before its children's. A shared one is listed once. */
  parameters(): Parameter[] {
    const own = membersOf<Parameter>(this, Parameter).map(([, parameter]) => parameter);
    return [...new Set([...own, ...below.parameters(this).flat()])];
  }

  namedParameters(): [string, Parameter][] {
    return distinct([...membersOf<Parameter>(this, Parameter), ...below.namedParameters(this).flat()]);
  }

  children(): Module[] {
    return [...new Set(membersOf(this, Module).map(([, child]) => child))];
  }

  /** This module and all below it. */
  modules(): Module[] {
    return [...new Set([this, ...below.modules(this).flat()])];
  }

  train(): void {
    this.training = true;
    below.train(this);
  }

  eval(): void {
    this.training = false;
    below.eval(this);
  }
}
