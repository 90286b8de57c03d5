// Choosing the next token from a model's logits.

import { softmax, type Tensor } from '../core/index.js';

export interface SamplingOptions {
  /** Below 1 favours the likely tokens, above 1 evens the odds, and 0 always takes the likeliest. */
  temperature?: number;
  /** Draws only from this many of the likeliest tokens. */
  topK?: number;
  /** Draws only from the fewest likeliest tokens whose probabilities add up to this. */
  topP?: number;
}

/** One token id for each row of `[batch, vocab]` logits, as `[batch, 1]`. */
export function chooseTokens(logits: Tensor, { temperature = 1, topK, topP = 1 }: SamplingOptions): Tensor {
  if (temperature === 0) return logits.argmax(-1, true);
  const scores = logits.to('float32');
  // With the best score at 0, a small temperature cannot overflow it.
  const scaled = scores.sub(scores.max(-1, true)).div(Math.max(temperature, 1e-30));
  if (topK === undefined && topP === 1) return softmax(scaled).multinomial(1);

  const { values, indices } = scaled.topk(Math.min(topK ?? Infinity, logits.shape[1]));
  let chances = softmax(values);
  if (topP < 1) {
    const ofLikelierTokens = chances.cumsum(-1).sub(chances);
    chances = chances.maskedFill(ofLikelierTokens.gt(topP), 0);
  }
  return indices.gather(-1, chances.multinomial(1));
}
