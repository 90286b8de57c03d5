// Beam search: following the few likeliest continuations of each prompt at once, by the rules of `transformers`.

import { logSoftmax, tensor } from '../../core/index.js';
import { editLogits } from './logits.js';
import { OP, type Settings } from './options.js';
import type { OpenReader } from './reader.js';
import { hasEnded } from './stopping.js';

interface Hypothesis {
  text: number[];
  score: number;
}

/** A text that may go on. Its score is the log-probability of its new tokens. */
interface Beam extends Hypothesis {
  /** The row of the batch whose text it adds a token to. */
  source: number;
}

/** The search for one prompt. */
class Search {
  beams: Beam[];
  /** The best texts that have ended, best first. Their scores allow for their lengths. */
  finished: Hypothesis[] = [];
  isDone = false;

  constructor(
    prompt: number[],
    firstRow: number,
    readonly settings: Settings,
  ) {
    // Only one copy of the prompt counts, or every beam would take the same first token.
    const beam = (index: number): Beam => ({ text: prompt, score: index ? -Infinity : 0, source: firstRow + index });
    this.beams = Array.from({ length: settings.numBeams }, (_, index) => beam(index));
  }

  /** Takes the likeliest continuations, best first, each of which has `added` new tokens. */
  advance(candidates: Beam[], added: number): void {
    const { numBeams, maxNewTokens, lengthPenalty = 1, earlyStopping } = this.settings;
    const ended = candidates.map(({ text }) => added === maxNewTokens || hasEnded(text, this.settings));
    const scored = candidates.map((beam, rank) => ({ ...beam, score: ended[rank] ? -Infinity : beam.score }));
    this.beams = best(scored, numBeams);
    if (this.isDone) return;

    const newlyFinished = candidates
      .filter(({ score }, rank) => ended[rank] && rank < numBeams && score > -Infinity)
      .map(({ text, score }) => ({ text, score: score / added ** lengthPenalty }));
    this.finished = best([...this.finished, ...newlyFinished], numBeams);

    // Log-probabilities only fall, but a positive penalty favours longer texts. Only 'never' allows for that.
    const hopedLength = earlyStopping === 'never' && lengthPenalty > 0 ? maxNewTokens : added;
    const hopedScore = this.beams[0].score / hopedLength ** lengthPenalty;
    const worst = this.finished.at(numBeams - 1);
    this.isDone = hopedScore <= (worst?.score ?? -Infinity) || (earlyStopping === true && worst !== undefined);
  }
}

function best<T extends Hypothesis>(hypotheses: T[], count: number): T[] {
  return hypotheses.sort((a, b) => Number(a.score < b.score) - Number(a.score > b.score)).slice(0, count);
}

/** Each prompt with its likeliest continuation. The beams of a prompt are neighbouring rows of the model's batch. */
export function beamSearch(open: OpenReader, prompts: number[][], settings: Settings): number[][] {
  const { numBeams, endTokens } = settings;
  const searches = prompts.map((prompt, index) => new Search(prompt, index * numBeams, settings));
  const allBeams = (): Beam[] => searches.flatMap((search) => search.beams);
  const allTexts = (): number[][] => allBeams().map(({ text }) => text);
  const reader = open(allTexts());

  for (let added = 0; searches.some((search) => !search.isDone); added++) {
    const [beams, texts] = [allBeams(), allTexts()];
    reader.reorder(beams.map(({ source }) => source));
    const next = editLogits(logSoftmax(reader.read(texts).to('float32')), texts, added, settings);
    const soFar = beams.map(({ score }) => [score]);
    const totals = next.add(tensor(soFar, { device: next.device })).reshape(prompts.length, -1);

    // Even if every beam is followed by every end token, enough candidates are left to go on with.
    const vocabSize = next.shape[1];
    const top = totals.topk(numBeams * Math.min(Math.max(endTokens.length, 1) + 1, vocabSize));
    const [scores, places] = [top.values, top.indices].map((values) => values.toArray() as number[][]);
    if (scores.flat().some(Number.isNaN)) throw new Error(`${OP}: a beam search needs logits without NaN, got one`);
    for (const [index, search] of searches.entries()) {
      const candidates = places[index].map((place, rank) => {
        const source = index * numBeams + Math.floor(place / vocabSize);
        return { text: [...texts[source], place % vocabSize], score: scores[index][rank], source };
      });
      search.advance(candidates, added + 1);
    }
  }
  return searches.map(({ finished }, index) => {
    if (finished.length === 0) throw new Error(`${OP}: every continuation of prompt ${index} was ruled out`);
    return finished[0].text;
  });
}
