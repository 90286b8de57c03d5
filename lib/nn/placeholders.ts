// Building a module whose weights will come from a file. Its parameters have a shape but no memory until they are
// filled, so that loading neither draws random weights nor holds a second copy of the real ones.
import { release } from '../core/bridge.js';
import { noGrad, zeros } from '../core/index.js';
import type { Tensor } from '../core/index.js';
import { isFloat } from '../core/rules.js';
import { construct } from '../core/tensor.js';
import { planLoad } from './state-dict.js';
import type { StateDict } from './state-dict.js';

let building = false;

/** Whether layers are to make placeholders, and `init` to do nothing. */
export function isBuildingPlaceholders(): boolean {
  return building;
}

export function withPlaceholders<T>(build: () => T): T {
  const outer = building;
  building = true;
  try {
    return build();
  } finally {
    building = outer;
  }
}

/** Turns `parameter` into a single zero expanded to `shape`. */
export function asPlaceholder<T extends Tensor>(parameter: T, shape: readonly number[]): T {
  return share(parameter, zeros([], { device: parameter.device, dtype: parameter.dtype }).expand(shape));
}

const postponed = new WeakMap<Tensor, () => unknown>();

/** Notes how `init` would have filled a placeholder, in case the file has nothing for it. The last one counts. */
export function postponeInit(tensor: Tensor, fill: () => unknown): void {
  postponed.set(tensor, fill);
}

/** Gives a placeholder memory, and the values that it would have had in a new module. Other tensors are left as they are. */
export function initialisePlaceholder<T extends Tensor>(tensor: T): T {
  const fill = postponed.get(tensor);
  if (!fill) return tensor;
  share(tensor, zeros(tensor.shape, { device: tensor.device, dtype: tensor.dtype }));
  noGrad(fill);
  return tensor;
}

/** A strict `loadStateDict` in which `module` takes over the tensors of `state`, with their device and precision. */
export function fillPlaceholders(module: { savedTensors(): Map<string, Tensor> }, state: StateDict): void {
  for (const [target, [, source]] of planLoad(module.savedTensors(), state).sources) {
    share(target, isFloat(source) && isFloat(target) ? source : source.to(target.dtype));
  }
  for (const tensor of Object.values(state)) tensor.free();
}

/** Makes `target` stand for the memory of `source`. It stays the same object, so tied weights stay tied. */
function share<T extends Tensor>(target: T, source: Tensor): T {
  const { requiresGrad } = target;
  postponed.delete(target);
  release(target);
  construct(target, 'detach', [source]);
  return target.setRequiresGrad(requiresGrad);
}
