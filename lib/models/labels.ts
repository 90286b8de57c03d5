// The names of a classifier's outputs, and how config.json spells them.

import { check, either, isPlainObject, numberRule, oneOf, optional, size, text } from '../core/rules.js';
import type { Rule, Schema } from '../core/rules.js';
import type { Json } from './config.js';

export type ProblemType = 'regression' | 'single_label_classification' | 'multi_label_classification';

export interface LabelConfig {
  numLabels: number;
  /** The name of each output. By default 'LABEL_0' and so on. */
  id2label: readonly string[];
  /** Chooses a classifier's loss. With null, the labels that `loss` gets do. */
  problemType: ProblemType | null;
}

export type LabelSettings = Partial<LabelConfig>;

/** Names are JS strings, so an absurd number of them would exhaust the heap. */
const labelCount = numberRule('a whole number from 1 to 10 million', (n) => size.accepts(n) && n <= 1e7);
const labelNames: Rule = {
  needs: 'an array of one or more strings',
  accepts: (names) => Array.isArray(names) && names.length > 0 && Array.from(names).every(text.accepts),
};

export const countOrNames = either(labelCount, labelNames);

export const LABEL_SCHEMA: Schema<LabelSettings> = {
  numLabels: [optional(labelCount)],
  id2label: [optional(labelNames)],
  problemType: [oneOf(null, 'regression', 'single_label_classification', 'multi_label_classification'), null],
};

const unnamed = (id: number): string => `LABEL_${id}`;

export function settleLabels(op: string, given: LabelSettings): LabelConfig {
  const names = check(op, 'id2label', given.id2label, optional(labelNames));
  const { numLabels = names?.length ?? 2, problemType = null } = given;
  check(op, 'numLabels', numLabels, labelCount);
  const id2label = names ?? Array.from({ length: numLabels }, (_, id) => unnamed(id));
  if (id2label.length !== numLabels) {
    throw new Error(`${op}: id2label must name each of ${numLabels} labels, got ${id2label.length}`);
  }
  if (problemType === 'single_label_classification' && numLabels === 1) {
    throw new Error(`${op}: problemType '${problemType}' needs two labels or more, got 1`);
  }
  return { numLabels, id2label: Object.freeze([...id2label]), problemType };
}

export function readLabels({ id2label: names, num_labels, problem_type }: Json): LabelSettings {
  const named = isPlainObject(names) ? Object.keys(names).map((_, id) => String(names[id] ?? unnamed(id))) : [];
  // Where the two disagree, `transformers` believes the count.
  const agree = named.length > 0 && (num_labels ?? named.length) === named.length;
  const count = agree ? { id2label: named } : { numLabels: num_labels ?? undefined };
  return { ...count, problemType: problem_type } as LabelSettings;
}

export function writeLabels({ id2label, problemType }: LabelConfig): Json {
  return {
    id2label: { ...id2label },
    label2id: Object.fromEntries(id2label.map((name, id) => [name, id])),
    num_labels: undefined,
    problem_type: problemType ?? undefined,
  };
}

/** Whether outputs that were trained for `saved` serve for `wanted`: they agree, as far as both have names. */
export function sameLabels(saved: LabelConfig, wanted: LabelConfig): boolean {
  const agrees = (name: string, id: number): boolean =>
    name === wanted.id2label[id] || name === unnamed(id) || wanted.id2label[id] === unnamed(id);
  return saved.numLabels === wanted.numLabels && saved.id2label.every(agrees);
}
