// Low-rank adaptation (Hu et al., 2021). A layer's weight stays frozen, and a product of two thin matrices is trained
// beside it. Gradients, optimizer state and checkpoints shrink to the size of those.

import { noGrad, scope, type Tensor } from '../../core/index.js';
import {
  callable,
  check,
  either,
  fraction,
  listOf,
  optional,
  positive,
  readOptions,
  size,
  text,
} from '../../core/rules.js';
import type { Rule } from '../../core/rules.js';
import { checkPath, errorIn, type FilePath } from '../../io/checks.js';
import { type Linear, Module } from '../../nn/index.js';
import { aModule } from '../../nn/module.js';
import { pureFunction } from '../../nn/purity.js';
import { QuantizedLinear } from '../../nn/quantized.js';
import { TransposedLinear } from '../layers.js';
import { unpackLayer } from '../quantization/layers.js';
import { LoRAAdapter, type AdaptableLayer } from './adapter.js';
import { fitPeft, readPeft, writePeft } from './peft.js';
import { chooseLayers, chooseModulesToSave, tiedTensors, type Targets } from './targets.js';
import { TrainedCopy } from './trained-copy.js';

type PerLayer = number | ((key: string) => number);

export interface LoRAOptions {
  /** The inner size of the two matrices, or a function of a layer's key. Default 8. */
  rank?: PerLayer;
  /** Their product is scaled by `alpha / rank`. Default 8. */
  alpha?: PerLayer;
  /** The dropout rate of an adapter's input. Default 0. */
  dropout?: number;
  /** The ends of the layers' keys, such as 'q_proj', or a test of a key. By default, every linear layer whose weight is not tied, or where there is none, every convolution. */
  targets?: Targets;
  /** The ends of the keys of modules to train in full. By default a classifier's head, and whatever was loaded fresh. */
  modulesToSave?: readonly string[];
}

const owners = new WeakMap<Module, LoRA>();

/** Those whose adapters are on `model`. */
function activeOn(model: Module): LoRA[] {
  return [...new Set(model.modules().flatMap((module) => owners.get(module) ?? []))];
}

/**
 * Freezes a model, and gives its linear layers adapters. Go on calling the model. This module holds only what is
 * trained: optimize its `parameters()`, and pass it to `saveCheckpoint`.
 */
export class LoRA extends Module {
  /** By the key of the layer that each adapts. */
  readonly adapters = new Map<string, LoRAAdapter>();
  readonly #model: Module;
  readonly #layers: Map<string, AdaptableLayer>;
  readonly #copies = new Map<string, TrainedCopy>();
  /** What `remove` has to do. It is empty while the adapters are off. */
  readonly #undo: (() => void)[] = [];
  #isMerged = false;

  constructor(model: Module, options?: LoRAOptions) {
    super();
    this.#model = check('LoRA', 'the model', model, aModule);
    const { rank, alpha, dropout, targets, modulesToSave } = readOptions<Required<LoRAOptions>>('LoRA', options, {
      rank: [either(size, callable), 8],
      alpha: [either(positive, callable), 8],
      dropout: [fraction, 0],
      targets: [optional(either(listOf(text), callable))],
      modulesToSave: [optional(listOf(text))],
    });
    if (activeOn(model).length > 0)
      throw new Error('LoRA: the model has adapters already. Merge or remove those first');
    if (model.modules().some((module) => module instanceof LoRAAdapter)) {
      throw new Error('LoRA: the model is a clone of one with adapters, and keeps them. Clone it while they are off');
    }
    const saved = chooseModulesToSave(model, modulesToSave);
    this.#layers = chooseLayers(model, targets, [...saved.keys()]);
    for (const [key, layer] of this.#layers) {
      const read = (name: string, value: PerLayer, rule: Rule): number =>
        check('LoRA', `the ${name} of ${key}`, typeof value === 'function' ? value(key) : value, rule);
      const adapter = new LoRAAdapter(layer, {
        rank: read('rank', rank, size),
        alpha: read('alpha', alpha, positive),
        dropout,
      });
      this.adapters.set(key, adapter);
      owners.set(adapter, this);
    }
    for (const [key, module] of saved) {
      const copy = new TrainedCopy(module);
      this.#copies.set(key, copy);
      this.register(key, copy.tensors);
    }
    this.activate();
  }

  /** Puts adapters in PEFT's format on `model`, in place of any that it has. `source` is a repository or a folder. */
  static async fromPretrained(model: Module, source: FilePath, options?: { revision?: string }): Promise<LoRA> {
    const op = 'LoRA.fromPretrained';
    check(op, 'the model', model, aModule);
    const name = checkPath(op, source);
    const { revision } = readOptions<{ revision?: string }>(op, options, { revision: [optional(text)] });
    let replaced: LoRA[] = [];
    try {
      const files = await readPeft(op, name, revision);
      replaced = activeOn(model);
      for (const lora of replaced) lora.remove();
      const { settings, state } = fitPeft(model, files);
      const lora = new LoRA(model, settings);
      lora.loadStateDict(state);
      return lora;
    } catch (cause) {
      for (const lora of replaced) lora.activate();
      throw errorIn(`${op}: ${name}`, cause);
    }
  }

  forward(): never {
    throw new Error('LoRA: has no forward. Call the model, which now runs the adapters');
  }

  /** Refused: adapters belong to one model. A clone of that has copies of them. */
  override clone(): never {
    throw new Error('LoRA.clone: adapters belong to their model. Clone or average the model, which holds them');
  }

  /** Whether the model runs these adapters. */
  get isActive(): boolean {
    return this.#undo.length > 0;
  }

  /** Puts these adapters back on the model, in place of any others. */
  activate(): void {
    if (this.#isMerged) throw new Error("LoRA.activate: these adapters are merged into the model's weights already");
    if (this.isActive) return;
    const present = new Set(this.#model.modules());
    const [lost] = [...this.#layers].find(([, layer]) => !present.has(layer)) ?? [];
    if (lost !== undefined) {
      throw new Error(`LoRA.activate: ${lost} has been replaced since. Save these adapters, and load them again`);
    }
    for (const other of activeOn(this.#model)) other.remove();
    const trainable = this.#model.parameters().filter((parameter) => parameter.requiresGrad);
    this.#model.freeze();
    this.#undo.push(() => trainable.forEach((parameter) => parameter.setRequiresGrad(true)));
    for (const copy of this.#copies.values()) this.#undo.push(copy.attach());
    for (const [key, layer] of this.#layers) this.#undo.push(attach(layer, this.adapters.get(key) as LoRAAdapter));
  }

  /** Takes the adapters off and unfreezes what was frozen for them, which leaves the model as it was given. */
  remove(): void {
    for (const undo of this.#undo.splice(0)) undo();
  }

  /** @internal */
  adapts(model: Module): boolean {
    return model === this.#model;
  }

  /** @internal Runs `work` with these adapters on the model, and then puts back those that it had. */
  during<T>(work: () => T): T {
    if (this.isActive) return work();
    const replaced = activeOn(this.#model);
    this.activate();
    try {
      return work();
    } finally {
      this.remove();
      for (const lora of replaced) lora.activate();
    }
  }

  /**
   * Adds each adapter into its layer's weight and removes it. The model gives the same results, at its old speed.
   * A quantised layer becomes a float one.
   */
  merge(): void {
    if (this.#isMerged) return;
    if (!this.isActive) throw new Error('LoRA.merge: these adapters are not on the model. Call activate() first');
    const isComputed = (layer: AdaptableLayer) => Object.getOwnPropertyDescriptor(layer, 'weight')?.get;
    const [normalised] = [...this.#layers].find(([, layer]) => isComputed(layer)) ?? [];
    if (normalised !== undefined) {
      throw new Error(`LoRA.merge: the weight of ${normalised} is computed at each use. Remove its norm first`);
    }
    this.remove();
    const tied = tiedTensors(this.#model);
    const changed = [
      ...[...this.#layers].map(([key, layer]): [string, object[]] => [key, [layer.weight]]),
      ...[...this.#copies].map(([key, { copies }]): [string, object[]] => [key, [...copies.keys()]]),
    ];
    const [shared] = changed.find(([, tensors]) => tensors.some((tensor) => tied.has(tensor))) ?? [];
    if (shared !== undefined) {
      this.activate();
      throw new Error(`LoRA.merge: the weight of ${shared} is tied to another layer's, which merging would change too`);
    }
    for (const [key, adapted] of this.#layers) {
      // Rounding the sum to a few bits would lose most of what the adapter learnt.
      const layer = adapted instanceof QuantizedLinear ? unpackLayer(this.#model, adapted) : adapted;
      const add = (): void => {
        const product = (this.adapters.get(key) as LoRAAdapter).product();
        layer.weight.add_(
          layer instanceof TransposedLinear ? product.transpose() : product.reshape(layer.weight.shape),
        );
      };
      noGrad(() => scope(add));
    }
    for (const copy of this.#copies.values()) copy.merge();
    this.#isMerged = true;
  }

  /** Writes a folder that `LoRA.fromPretrained` and Python's `peft` load. */
  savePretrained(folder: FilePath): void {
    const op = 'LoRA.savePretrained';
    const own = new Set(this.parameters());
    const [stray] = this.#model.namedParameters().find(([, p]) => this.isActive && p.requiresGrad && !own.has(p)) ?? [];
    if (stray !== undefined) {
      throw new Error(`${op}: ${stray} is being trained, and would not be saved. List its module in modulesToSave`);
    }
    writePeft(op, checkPath(op, folder), this.#model, this.adapters, this.#copies);
  }

  protected override stateKey(field: string): string {
    return field === 'adapters' ? '' : field;
  }
}

/** It finds the adapter through the layer, so that a clone of the model runs its own. */
const adapt = pureFunction((layer: Linear & AdaptableLayer, [input]: [Tensor], output: Tensor) =>
  output.add(layer.lora!.forward(input)).to(output.dtype),
);

/** Has `layer` run `adapter`, and gives a function that undoes it. */
function attach(layer: AdaptableLayer, adapter: LoRAAdapter): () => void {
  // As a field of its layer, an adapter follows the model's train(), eval() and to().
  layer.lora = adapter.train(layer.training);
  for (const parameter of adapter.parameters()) parameter.hotSwapDevice(layer.weight.device);
  const hook = (layer as Linear).registerForwardHook(adapt);
  return () => {
    hook.remove();
    delete layer.lora;
  };
}
