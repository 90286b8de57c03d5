// The edits that `generate` makes to the logits before it chooses.

import { Tensor } from '../../core/index.js';
import { describeValue } from '../../core/options.js';
import { formatShape, sameShape } from '../../core/rules.js';
import { OP, type Settings } from './options.js';
import { longest } from './reader.js';

/** Edits the `[rows, vocab]` logits of what follows `texts`, each of which has had `added` new tokens. */
export function editLogits(given: Tensor, texts: number[][], added: number, settings: Settings): Tensor {
  const { repetitionPenalty = 1, logitsProcessor = [] } = settings;
  let logits = given.to('float32');
  if (repetitionPenalty !== 1) logits = penalize(logits, texts, repetitionPenalty);
  logits = ruleOut(
    logits,
    texts.map((text) => bannedAfter(text, added, settings)),
  );
  for (const processor of [logitsProcessor].flat()) {
    const edited: unknown = processor(structuredClone(texts), logits) ?? logits;
    if (!(edited instanceof Tensor) || !sameShape(edited.shape, logits.shape)) {
      const got = edited instanceof Tensor ? formatShape(edited.shape) : describeValue(edited);
      throw new Error(`${OP}: logitsProcessor must return nothing, or logits ${formatShape(logits.shape)}, got ${got}`);
    }
    logits = edited.to('float32');
  }
  return logits;
}

/** Lowers the logit of each token that a text has, once however often it came (Keskar et al., 2019). */
function penalize(logits: Tensor, texts: number[][], penalty: number): Tensor {
  // Short texts are filled up with a token that they have anyway.
  const length = longest(texts);
  const seen = texts.map((text) => Array.from({ length }, (_, place) => text[place] ?? text[0]));
  const scores = logits.gather(1, seen);
  return logits.scatter(1, seen, scores.mul(penalty).where(scores.lt(0), scores.div(penalty)));
}

function bannedAfter(text: number[], added: number, settings: Settings): number[] {
  const { suppressTokens = [], beginSuppressTokens = [], minNewTokens = 0, noRepeatNgramSize, endTokens } = settings;
  return [
    ...suppressTokens,
    ...(added === 0 ? beginSuppressTokens : []),
    ...(added < minNewTokens ? endTokens : []),
    ...(noRepeatNgramSize ? repeatingTokens(text, noRepeatNgramSize) : []),
  ];
}

/** The tokens that would end a run of `length` which the text already has. */
function repeatingTokens(text: number[], length: number): number[] {
  const start = text.slice(text.length - (length - 1));
  const follows = (place: number): boolean => start.every((token, i) => text[place - start.length + i] === token);
  return text.filter((_, place) => place >= length - 1 && follows(place));
}

function ruleOut(logits: Tensor, banned: number[][]): Tensor {
  const vocabSize = logits.shape[1];
  const places = banned.flatMap((ids, row) => ids.filter((id) => id < vocabSize).map((id) => row * vocabSize + id));
  return places.length === 0 ? logits : logits.flatten().scatter(0, places, -Infinity).reshape(logits.shape);
}
