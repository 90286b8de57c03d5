// Low-rank adaptation (Hu et al., 2021). A layer's weight stays frozen, and a product of two thin matrices is trained
// beside it. Gradients, optimizer state and checkpoints shrink to the size of those.

import { noGrad, type Tensor } from '../core/index.js';
import { Dropout, init, Linear, Module } from '../nn/index.js';
import type { HookHandle, Parameter } from '../nn/index.js';
import { check, fraction, listOf, optional, positive, readOptions, size, text } from '../nn/rules.js';
import { saveSettings } from '../nn/saved-settings.js';
import { TransposedLinear } from './layers.js';

export interface LoRAOptions {
  /** The inner size of the two matrices. Default 8. */
  rank?: number;
  /** Their product is scaled by `alpha / rank`. Default 8. */
  alpha?: number;
  /** The dropout rate of an adapter's input. Default 0. */
  dropout?: number;
  /** The ends of the layers' keys, such as 'q_proj'. By default, every linear layer whose weight is not tied. */
  targets?: readonly string[];
}

type Target = (Linear | TransposedLinear) & { lora?: LoRAAdapter };

const aModule = { needs: 'a Module', accepts: (value: unknown) => value instanceof Module };

/** What LoRA adds to one layer's output. */
export class LoRAAdapter extends Module {
  drop: Dropout;
  down: Linear;
  up: Linear;
  scale: number;

  constructor(layer: Target, { rank, alpha, dropout }: Required<Omit<LoRAOptions, 'targets'>>) {
    super();
    const { device } = layer.weight;
    // In 16 bits, most of an optimizer's steps are too small to change a weight.
    const dtype = layer.weight.dtype === 'float64' ? 'float64' : 'float32';
    this.drop = new Dropout(dropout);
    this.down = new Linear(layer.inFeatures, rank, { bias: false, device, dtype });
    this.up = new Linear(rank, layer.outFeatures, { bias: false, device, dtype });
    // Training starts from exactly the model that was given.
    init.zeros_(this.up.weight);
    this.scale = alpha / rank;
    this.train(layer.training);
    saveSettings(this, { alpha: positive, dropout: fraction });
  }

  get alpha(): number {
    return this.scale * this.down.outFeatures;
  }

  set alpha(alpha: number) {
    this.scale = alpha / this.down.outFeatures;
  }

  get dropout(): number {
    return this.drop.p;
  }

  set dropout(rate: number) {
    this.drop.p = rate;
  }

  forward(input: Tensor): Tensor {
    const dropped = this.drop.forward(input.to(this.down.weight.dtype));
    return this.up.forward(this.down.forward(dropped).mul(this.scale));
  }

  /** The `[outFeatures, inFeatures]` matrix that `forward` multiplies by. */
  product(): Tensor {
    return this.up.weight.mul(this.scale).matmul(this.down.weight);
  }
}

/**
 * Freezes a model, and gives its linear layers adapters. Go on calling the model. This module holds the adapters alone:
 * optimize its `parameters()`, and pass it to `saveCheckpoint`.
 */
export class LoRA extends Module {
  /** By the key of the layer that each adapts. */
  readonly adapters = new Map<string, LoRAAdapter>();
  readonly #attached: { layer: Target; adapter: LoRAAdapter; hook: HookHandle }[] = [];
  readonly #frozen: Parameter[];

  constructor(model: Module, options?: LoRAOptions) {
    super();
    check('LoRA', 'the model', model, aModule);
    const { targets, ...settings } = readOptions<Required<LoRAOptions>>('LoRA', options, {
      rank: [size, 8],
      alpha: [positive, 8],
      dropout: [fraction, 0],
      targets: [optional(listOf(text))],
    });
    const chosen = chooseLayers(model, targets).map(([key, layer]) => ({
      key,
      layer,
      adapter: new LoRAAdapter(layer, settings),
    }));
    this.#frozen = model.parameters().filter((parameter) => parameter.requiresGrad);
    model.freeze();
    for (const { key, layer, adapter } of chosen) {
      // As a field of its layer, an adapter follows the model's train(), eval() and to().
      layer.lora = adapter;
      const hook = (layer as Linear).registerForwardHook((_, [input], output) =>
        output.add(adapter.forward(input)).to(output.dtype),
      );
      this.adapters.set(key, adapter);
      this.#attached.push({ layer, adapter, hook });
    }
  }

  forward(): never {
    throw new Error('LoRA: has no forward. Call the model, which now runs the adapters');
  }

  /** Adds each adapter into its layer's weight and removes it. The model gives the same results, at its old speed. */
  merge(): void {
    noGrad(() => {
      for (const { layer, adapter } of this.#attached) {
        layer.weight.add_(layer instanceof TransposedLinear ? adapter.product().transpose() : adapter.product());
      }
    });
    this.remove();
  }

  /** Takes the adapters off and unfreezes what was frozen for them, which leaves the model as it was given. */
  remove(): void {
    for (const { layer, hook } of this.#attached.splice(0)) {
      hook.remove();
      delete layer.lora;
    }
    for (const parameter of this.#frozen.splice(0)) parameter.setRequiresGrad(true);
  }

  protected override stateKey(field: string): string {
    return field === 'adapters' ? '' : field;
  }
}

function chooseLayers(model: Module, targets: readonly string[] | undefined): [string, Target][] {
  const modules = model.namedModules();
  if (modules.some(([, module]) => module instanceof LoRAAdapter)) {
    throw new Error('LoRA: the model has adapters already. Merge or remove those first');
  }
  // Merging into a tied weight would change the other layer too.
  const isTied = (layer: Target): boolean =>
    modules.some(([, other]) => other !== layer && Object.values(other).includes(layer.weight));
  const layers = modules.filter(
    (entry): entry is [string, Target] => entry[1] instanceof Linear || entry[1] instanceof TransposedLinear,
  );
  const untied = layers.filter(([, layer]) => !isTied(layer));
  const matches = (key: string, target: string): boolean => key === target || key.endsWith(`.${target}`);

  const unmatched = targets?.find((target) => !untied.some(([key]) => matches(key, target)));
  if (unmatched !== undefined) {
    const names = new Set(untied.map(([key]) => key.split('.').at(-1)));
    throw new Error(
      `LoRA: no linear layer with a weight of its own is called '${unmatched}'. There are: ${[...names].join(', ')}`,
    );
  }
  const chosen = untied.filter(([key]) => targets?.some((target) => matches(key, target)) ?? true);
  if (chosen.length === 0) throw new Error('LoRA: needs at least one linear layer to adapt, got none');
  return chosen;
}
