// The base of every model in the format of `transformers`, and the two kinds of part that such a model is made of.

import { checkpoint, type Index, type Tensor } from '../core/index.js';
import { check, flag } from '../core/rules.js';
import type { FilePath } from '../io/index.js';
import type { Json } from './config.js';
import { architectureOf, floatSettings, settleConfig, writeConfig } from './format.js';
import type { AnyConfig, Configured, ModelFormat, Settings, Task } from './format.js';
import { SnakeCaseModule } from './layers.js';
import { cloneModel, originOf, savePretrained, type LoadingInfo } from './pretrained.js';

/** What a model may take beside its input. Each is `[batch, time]`. */
export interface ModelInputs {
  /** 1 for text and 0 for padding, which no token then attends to. */
  attentionMask?: Tensor;
  /** Which text of a pair each token is from. A family that has no token types does not read them. */
  tokenTypeIds?: Tensor;
  positionIds?: Tensor;
  /** What the decoder of an encoder-decoder reads. */
  decoderInputIds?: Tensor;
}

/** @internal The registry, which imports this file, sets `build`. */
export const builder: { build?(format: ModelFormat<unknown>, task: Task, config: object): PretrainedModel<object> } =
  {};

export abstract class PretrainedModel<Config = AnyConfig> extends SnakeCaseModule {
  readonly config: Configured<Config>;
  readonly #format: ModelFormat<unknown>;

  constructor(
    format: ModelFormat<Config>,
    readonly task: Task,
    config?: Settings<Config>,
  ) {
    super();
    this.#format = format;
    this.config = settleConfig(format, config);
  }

  /** The family's `model_type`, such as 'distilbert'. */
  get modelType(): string {
    return this.#format.modelType;
  }

  /** The name of this model's class in `transformers`, such as 'DistilBertForMaskedLM'. */
  get architecture(): string {
    return architectureOf(this.#format, this.task);
  }

  /** The repository or folder that the model was loaded from. */
  get nameOrPath(): string | undefined {
    return originOf(this)?.name;
  }

  /** Which weights did not come from the file, and which of the file's were left out. */
  get loadingInfo(): LoadingInfo {
    return originOf(this)?.info ?? { freshKeys: [...this.savedTensors().keys()], unusedKeys: [] };
  }

  /** Whether each block keeps only its input for backward, and computes the rest again. It trades time for memory. */
  get gradientCheckpointing(): boolean {
    return this.#blocks().some((block) => block.checkpointed);
  }

  set gradientCheckpointing(on: boolean) {
    check(this.architecture, 'gradientCheckpointing', on, flag);
    const blocks = this.#blocks();
    if (on && blocks.length === 0) throw new Error(`${this.architecture}: has no blocks that can be checkpointed`);
    for (const block of blocks) block.checkpointed = on;
  }

  override clone(): this {
    return cloneModel(
      this,
      () => builder.build!(this.#format, this.task, this.config),
      () => super.clone(),
    );
  }

  /** Writes a folder that `fromPretrained` and Python's `transformers` load. */
  savePretrained(folder: FilePath): void {
    savePretrained(this, folder, (original) => ({ ...original, ...this.configJson() }), floatSettings(this.#format));
  }

  /** The entries of config.json that describe this model as it is now. */
  protected configJson(): Json {
    // `transformers` converts the weights to this dtype. Older versions know it by the second name.
    const [{ dtype }] = this.parameters();
    return { ...writeConfig(this.#format, this.config), architectures: [this.architecture], dtype, torch_dtype: dtype };
  }

  #blocks(): Block[] {
    return this.modules().filter((module) => module instanceof Block);
  }
}

/** One of the layers that a model stacks. Call `run`, which is `forward` unless the model checkpoints. */
export abstract class Block extends SnakeCaseModule {
  checkpointed = false;

  abstract override forward(...inputs: never[]): Tensor;

  run(...inputs: Parameters<this['forward']>): Tensor {
    const forward = (...given: unknown[]): Tensor => this.forward(...(given as never[]));
    return this.checkpointed ? checkpoint(forward, ...inputs) : forward(...inputs);
  }
}

/** A model without its head. A head that needs only some features asks for those, so a backbone can skip the rest. */
export abstract class Backbone extends SnakeCaseModule {
  /** The last hidden state: `[batch, time, width]` for a transformer. */
  abstract override forward(input: Index, inputs?: ModelInputs): Tensor;

  /** `[batch, width]` features that stand for each whole input. By default, its first token's. */
  pooled(input: Index, inputs?: ModelInputs): Tensor {
    return this.forward(input, inputs).select(1, 0);
  }

  /** The `[count, width]` features of the tokens where `wanted`, a `[batch, time]` mask, is true. It reads the mask. */
  tokens(input: Index, wanted: Tensor, inputs?: ModelInputs): Tensor {
    return this.forward(input, inputs).flatten(0, 1).indexSelect(0, placesOf(wanted));
  }
}

/** Where a mask is true, counted through all of its rows. */
export function placesOf(mask: Tensor): Tensor {
  return mask.flatten().nonzero().squeeze(1);
}
