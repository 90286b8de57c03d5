// 'token-classification': a label for each token, and the entities that neighbouring tokens make up.

import { AutoModelForTokenClassification } from '../../auto.js';
import type { Tokenizer } from '../../text/tokenizer.js';
import { Batcher, type BatchTask } from '../batcher.js';
import type { Runner } from '../ticket.js';
import type { Setup } from '../protocol.js';
import type { EntityGroup, TokenClassificationOptions, TokenEntity } from '../types.js';
import { batchOf, loadTextModel, unpadded, type TextRow } from './texts.js';

/** A token or a word, by its places in the model's input, with its likeliest label. */
interface Unit {
  places: number[];
  label: string;
  score: number;
}

const mean = (values: number[]): number => values.reduce((sum, value) => sum + value) / values.length;
const highest = (values: number[]): number => values.reduce((most, value) => Math.max(most, value));

/** From the probabilities of a word's tokens to the word's. */
const OF_A_WORD = {
  first: (tokens: number[][]) => tokens[0],
  max: (tokens: number[][]) => tokens.reduce((a, b) => (highest(b) > highest(a) ? b : a)),
  average: (tokens: number[][]) => tokens[0].map((_, label) => mean(tokens.map((token) => token[label]))),
};

export async function tokenClassification(setup: Setup): Promise<Runner> {
  const { model, tokenizer, reader, adapters } = await loadTextModel(AutoModelForTokenClassification, setup);
  const task: BatchTask<string, TokenClassificationOptions, TextRow, number[][]> = {
    read(text, options) {
      const row = reader.read([text], options);
      const finish = ([chances]: number[][][]) => {
        const units = unitsOf(row, chances, model.config.id2label, options);
        return entitiesOf(units, (places) => spanOf(text, row, places, tokenizer), options);
      };
      return { rows: [row], finish };
    },
    run(rows) {
      const logits = model.forward(...batchOf(model, tokenizer, rows));
      return unpadded(logits, rows).map((own) => own.softmax().toArray() as number[][]);
    },
  };
  return new Batcher(task, adapters, setup.maxBatch);
}

/** Cuts `items` into runs, each of which goes on while `joins` holds for an item and the one before. */
function runsOf<T>(items: T[], joins: (before: T, item: T) => boolean): T[][] {
  const runs: T[][] = [];
  items.forEach((item, i) => (i > 0 && joins(items[i - 1], item) ? runs.at(-1)!.push(item) : runs.push([item])));
  return runs;
}

function unitsOf(row: TextRow, chances: number[][], labels: readonly string[], options: TokenClassificationOptions) {
  const { aggregationStrategy: strategy = 'none' } = options;
  const byWord = strategy !== 'none' && strategy !== 'simple';
  const ofText = [...chances.keys()].filter((place) => row.sequenceIds[place] !== null);
  return runsOf(ofText, (a, b) => byWord && row.wordIds[a] === row.wordIds[b]).map((places): Unit => {
    const scores = OF_A_WORD[byWord ? strategy : 'first'](places.map((place) => chances[place]));
    const score = highest(scores);
    return { places, label: labels[scores.indexOf(score)], score };
  });
}

function spanOf(text: string, { inputIds, offsets }: TextRow, places: number[], tokenizer: Tokenizer) {
  const [ids, start, end] = [places.map((place) => inputIds[place]), offsets[places[0]][0], offsets[places.at(-1)!][1]];
  const hasUnknown = ids.some((id) => id === tokenizer.unkTokenId);
  return { word: hasUnknown ? text.slice(start, end) : tokenizer.decode(ids), start, end };
}

/** 'B-PER' begins a person, 'I-' is inside one, 'E-' ends one, and 'S-' is one by itself. A bare label is inside. */
function parse({ label }: Unit): { position: string; tag: string } {
  return /^[BIES]-/.test(label) ? { position: label[0], tag: label.slice(2) } : { position: 'I', tag: label };
}

function continues(before: Unit, unit: Unit): boolean {
  const [a, b] = [parse(before), parse(unit)];
  return a.tag === b.tag && 'BI'.includes(a.position) && 'IE'.includes(b.position);
}

function entitiesOf(
  units: Unit[],
  span: (places: number[]) => Pick<TokenEntity, 'word' | 'start' | 'end'>,
  { aggregationStrategy, ignoreLabels = [] }: TokenClassificationOptions,
): TokenEntity[] | EntityGroup[] {
  if (aggregationStrategy === 'none') {
    const kept = units.filter(({ label }) => !ignoreLabels.includes(label));
    return kept.map(({ label, score, places }) => ({ entity: label, score, index: places[0], ...span(places) }));
  }
  return runsOf(units, continues)
    .filter(([first]) => !ignoreLabels.includes(parse(first).tag) && !ignoreLabels.includes(first.label))
    .map((run) => ({
      entity_group: parse(run[0]).tag,
      score: mean(run.map(({ score }) => score)),
      ...span(run.flatMap(({ places }) => places)),
    }));
}
