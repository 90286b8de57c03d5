// Choosing the next token from a model's logits.

import { getRngState, keep, manualSeed, setRngState, softmax, type Tensor } from '../../core/index.js';
import { aTensor, check, formatShape, fraction, integer, isFloat, nonNegative } from '../../core/rules.js';
import { numberRule, optional, readOptions, size, type Schema } from '../../core/rules.js';
import { tracing } from '../../core/tracing.js';

export interface SamplingOptions {
  /** Below 1 favours the likely tokens, above 1 evens the odds, and 0 always takes the likeliest. */
  temperature?: number;
  /** Draws only from this many of the likeliest tokens. */
  topK?: number;
  /** Draws only from the fewest likeliest tokens whose probabilities add up to this. */
  topP?: number;
  /** Draws only from the tokens whose probability is at least this share of the likeliest's. */
  minP?: number;
  /** Draws from a random stream of its own, and leaves the one of `manualSeed` alone. */
  seed?: number;
}

export const SAMPLING_SCHEMA: Schema<SamplingOptions> = {
  temperature: [optional(nonNegative)],
  topK: [optional(size)],
  topP: [optional(numberRule('a number above 0, and 1 at most', (p) => p > 0 && p <= 1))],
  minP: [optional(fraction)],
  seed: [optional(integer)],
};

/** Draws tokens as `generate` does. With a `seed`, it keeps its own random stream from one draw to the next. */
export class Sampler {
  readonly #options: SamplingOptions;
  #stream: Tensor | undefined;

  constructor(options?: SamplingOptions) {
    this.#options = readOptions('Sampler', options, SAMPLING_SCHEMA);
  }

  /** A token id for each row of `[..., vocab]` logits, as an int64 tensor of shape `[...]`. */
  sample(logits: Tensor): Tensor {
    const { dtype, shape } = check('Sampler.sample', 'the logits', logits, aTensor);
    if (!isFloat(logits) || logits.dims === 0 || logits.size === 0) {
      throw new Error(`Sampler.sample: needs float logits of shape [..., vocab], got ${dtype} ${formatShape(shape)}`);
    }
    if (this.#options.temperature === 0) return logits.argmax(-1);
    const rows = logits.detach().reshape(-1, shape[shape.length - 1]);
    return this.#inOwnStream(() => draw(rows.to('float32'), this.#options)).reshape(shape.slice(0, -1));
  }

  #inOwnStream(work: () => Tensor): Tensor {
    const { seed } = this.#options;
    if (seed === undefined) return work();
    const shared = getRngState();
    try {
      if (this.#stream) setRngState(this.#stream);
      else manualSeed(seed);
      const result = work();
      this.#stream = keep(getRngState());
      return result;
    } finally {
      setRngState(shared);
    }
  }
}

const FEW = 256;

/** The likeliest few tokens, if they hold over `topP` of each row. They mostly do, and sorting all takes as long as a small model's step. */
function likeliestFew(scores: Tensor, topP: number): { values: Tensor; indices: Tensor; chances: Tensor } | undefined {
  if (scores.shape[1] < 16 * FEW || tracing.current) return undefined;
  const { values, indices } = scores.topk(FEW);
  const chances = softmax(scores).gather(-1, indices);
  return chances.sum(-1).min().item() > topP ? { values, indices, chances } : undefined;
}

/** From `[batch, vocab]` logits to `[batch, 1]` ids. */
function draw(logits: Tensor, { temperature = 1, topK, topP = 1, minP = 0 }: SamplingOptions): Tensor {
  // With the best score at 0, a small temperature cannot overflow it.
  const scaled = logits.sub(logits.max(-1, true)).div(Math.max(temperature, 1e-30));
  const few = topK === undefined && topP < 1 ? likeliestFew(scaled, topP) : undefined;
  const isRanked = topK !== undefined || topP < 1;
  const ranked = few ?? (isRanked ? scaled.topk(Math.min(topK ?? Infinity, logits.shape[1])) : undefined);
  const scores = ranked?.values ?? scaled;
  let chances = few?.chances ?? softmax(scores);
  if (topP < 1) {
    const ofLikelierTokens = chances.cumsum(-1).sub(chances);
    chances = chances.maskedFill(ofLikelierTokens.gt(topP), 0);
  }
  if (minP > 0) chances = chances.maskedFill(scores.lt(Math.log(minP)), 0);
  const drawn = chances.multinomial(1);
  return ranked ? ranked.indices.gather(-1, drawn) : drawn;
}
