// Mistral (Jiang et al., 2023): Llama in which every layer sees only a window of the latest tokens.

import { size } from '../../core/rules.js';
import { anActivation, type Activation } from '../layers.js';
import { ROTARY_SCHEMA, sizeOrDefault, WINDOW_SCHEMA, type RotaryConfig } from '../rotary-config.js';
import { rotaryFamily } from '../rotary-decoder.js';

export interface MistralConfig extends RotaryConfig {
  hiddenAct: Activation;
  /** How many tokens a query sees, itself included. With null it sees all. */
  slidingWindow: number | null;
}

export const MISTRAL = rotaryFamily<MistralConfig>({
  name: 'Mistral',
  modelType: 'mistral',
  schema: {
    ...ROTARY_SCHEMA,
    maxPositionEmbeddings: [size, 131072],
    intermediateSize: [size, 14336],
    numKeyValueHeads: [sizeOrDefault, 8],
    hiddenAct: [anActivation, 'silu'],
    slidingWindow: WINDOW_SCHEMA.slidingWindow,
  },
  // With these, `transformers` takes the model for a Ministral.
  fixed: { layer_types: null },
  design: ({ hiddenAct, numHiddenLayers, slidingWindow }) => ({
    activation: hiddenAct,
    windows: Array<number>(numHiddenLayers).fill(slidingWindow ?? Infinity),
  }),
});
