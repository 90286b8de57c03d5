// The heads that `transformers` puts on its decoders.

import { Dropout } from '../nn/index.js';
import { fraction, type Schema } from '../core/rules.js';
import { orNull } from './config.js';
import type { LabelConfig } from './labels.js';
import { dense, type Layers } from './layers.js';

export interface TokenHeadConfig {
  /** The dropout rate before a token classifier. With null it is `hiddenDropout`, or else 0.1. */
  classifierDropout?: number | null;
  hiddenDropout?: number | null;
}

export const TOKEN_HEAD_SCHEMA: Schema<TokenHeadConfig> = {
  classifierDropout: [orNull(fraction), null],
  hiddenDropout: [orNull(fraction), null],
};

type HeadConfig = LabelConfig & { initializerRange: number };

export function sequenceHead(width: number, config: HeadConfig): Layers {
  return { score: dense(width, config.numLabels, config, false) };
}

export function tokenHead(key: string, width: number, config: HeadConfig & TokenHeadConfig, bias = true): Layers {
  const dropout = new Dropout(config.classifierDropout ?? config.hiddenDropout ?? 0.1);
  return { dropout, [key]: dense(width, config.numLabels, config, bias) };
}

export function answerHead(width: number, config: HeadConfig): Layers {
  return { qa_outputs: dense(width, 2, config) };
}
