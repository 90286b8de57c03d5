// A module that is trained in full beside the adapters. It gets copies of its weights, so the model's own stay as they
// were, and each set of adapters can bring its own head.

import { Tensor } from '../../core/index.js';
import { isFloat } from '../../core/rules.js';
import { buffer, type Module, Parameter } from '../../nn/index.js';
import { copyInto } from '../../nn/parameter.js';
import { replaceMembers } from '../../nn/replace.js';
import { trainingDtype } from './adapter.js';

export class TrainedCopy {
  /** By their keys in the module. */
  readonly tensors = new Map<string, Tensor>();
  /** From each of the module's own tensors to its copy. */
  readonly copies = new Map<Tensor, Tensor>();

  constructor(readonly module: Module) {
    for (const [key, original] of module.savedTensors()) {
      const values = isFloat(original) ? original.to(trainingDtype(original)) : original;
      const copy =
        original instanceof Parameter ? new Parameter(values, { device: values.device }) : buffer(values.clone());
      if (!this.copies.has(original)) this.copies.set(original, copy);
      this.tensors.set(key, this.copies.get(original) as Tensor);
    }
  }

  /** Puts the copies in the module, and gives a function that puts the originals back. */
  attach(): () => void {
    const { module, copies } = this;
    for (const [original, copy] of copies) copy.hotSwapDevice(original.device);
    replaceMembers(module, copies);
    const [narrow, wide] = [...copies].find(([original, copy]) => original.dtype !== copy.dtype) ?? [];
    const convert = (value: unknown, like: Tensor) =>
      value instanceof Tensor && isFloat(value) ? value.to(like.dtype) : value;
    const hooks =
      narrow && wide
        ? [
            module.registerForwardPreHook((_, inputs) => inputs.map((input) => convert(input, wide))),
            module.registerForwardHook((_module, _inputs, output) => convert(output, narrow)),
          ]
        : [];
    return () => {
      for (const hook of hooks) hook.remove();
      for (const [original, copy] of copies) original.hotSwapDevice(copy.device);
      replaceMembers(module, new Map([...copies].map(([original, copy]) => [copy, original])));
    };
  }

  /** Writes what was learnt into the module's own tensors. */
  merge(): void {
    for (const [original, copy] of this.copies) copyInto(original, copy);
  }
}
