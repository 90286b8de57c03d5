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

/** Visits `module` and all below it once each, parents first. */
function walk(module: Module, prefix = '', found = new Map<Module, string>()): Map<Module, string> {
  found.set(module, prefix);
  for (const [name, child] of membersOf(module, Module)) if (!found.has(child)) walk(child, `${prefix}${name}.`, found);
  return found;
}

export class Module {
  training = true;

  parameters(): Parameter[] {
    return this.namedParameters().map(([, parameter]) => parameter);
  }

  /** A module's own come before its children's. A shared one is listed once. */
  namedParameters(): [string, Parameter][] {
    const names = new Map<Parameter, string>();
    for (const [module, prefix] of walk(this)) {
      for (const [name, parameter] of membersOf<Parameter>(module, Parameter)) {
        if (!names.has(parameter)) names.set(parameter, prefix + name);
      }
    }
    return [...names].map(([parameter, name]) => [name, parameter]);
  }

  children(): Module[] {
    return [...new Set(membersOf(this, Module).map(([, child]) => child))];
  }

  /** This module and all below it. */
  modules(): Module[] {
    return [...walk(this).keys()];
  }

  train(): void {
    for (const module of this.modules()) module.training = true;
  }

  eval(): void {
    for (const module of this.modules()) module.training = false;
  }
}
