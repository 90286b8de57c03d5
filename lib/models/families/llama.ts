// Llama (Touvron et al., 2023), and the many models in its format, such as SmolLM.

import type { FilePath } from '../../io/index.js';
import { pureClasses } from '../../nn/purity.js';
import { flag } from '../../core/rules.js';
import type { Settings } from '../format.js';
import { LanguageModel } from '../language-model.js';
import { anActivation, type Activation } from '../layers.js';
import { loadModel } from '../loader.js';
import type { PretrainedOptions } from '../pretrained.js';
import { ROTARY_SCHEMA, type RotaryConfig } from '../rotary-config.js';
import { rotaryFamily, type RotaryDecoder } from '../rotary-decoder.js';

/** The defaults are those of the first Llama, with 7 billion parameters. */
export interface LlamaConfig extends RotaryConfig {
  hiddenAct: Activation;
  attentionBias: boolean;
  mlpBias: boolean;
}

export const LLAMA = rotaryFamily<LlamaConfig>({
  name: 'Llama',
  modelType: 'llama',
  exceptions: { questionAnswering: { prefix: 'transformer' } },
  schema: { ...ROTARY_SCHEMA, hiddenAct: [anActivation, 'silu'], attentionBias: [flag, false], mlpBias: [flag, false] },
  design: ({ hiddenAct, attentionBias, mlpBias }) => ({
    activation: hiddenAct,
    bias: { qkv: attentionBias, output: attentionBias, mlp: mlpBias },
  }),
});

/** Llama, with the keys and results of `LlamaForCausalLM` in `transformers`. */
export class Llama extends LanguageModel<LlamaConfig, RotaryDecoder> {
  /** A model with random weights. */
  constructor(config: Settings<LlamaConfig>) {
    super(LLAMA, config);
  }

  /** Loads a Hub repository, such as 'HuggingFaceTB/SmolLM2-135M-Instruct', or a folder. The model is in eval mode. */
  static fromPretrained(repoOrFolder: FilePath, options?: PretrainedOptions<LlamaConfig>): Promise<Llama> {
    return loadModel('Llama.fromPretrained', 'causalLM', repoOrFolder, options, LLAMA);
  }

  /** `baseModel`, by its name in the weights. */
  get model(): RotaryDecoder {
    return this.baseModel;
  }

  set model(backbone: RotaryDecoder) {
    this.baseModel = backbone;
  }
}

pureClasses(Llama);
LLAMA.models = { causalLM: (config) => new Llama(config) };
