// Scores for an evaluation, kept as counts so that batches and ranks add up exactly.

import { noGrad, Tensor } from '../core/index.js';
import { describeValue } from '../core/options.js';
import { formatShape, IGNORED_LABEL, isFloat, sameShape } from '../core/rules.js';
import { type Objective } from './objective.js';
import type { MetricName, Metrics } from './options.js';

interface ClassCounts {
  right: number;
  predicted: number;
  actual: number;
}

export interface Tally {
  lossSum: number;
  /** How many terms `lossSum` has. */
  count: number;
  /** How many predictions there were, and how many were right. */
  predictions: number;
  right: number;
  classes: Map<number, ClassCounts>;
}

export const emptyTally = (): Tally => ({ lossSum: 0, count: 0, predictions: 0, right: 0, classes: new Map() });

/** The metrics that suit the model. Whether a classifier is a regression may show only in its first loss. */
function metricsOf({ model, settings, shiftsLabels }: Objective): readonly MetricName[] {
  if (settings.metrics) return settings.metrics;
  if (shiftsLabels || /LM$|Seq2Seq$/.test(model.task ?? '')) return ['perplexity'];
  return model.task?.endsWith('Classification') && model.problemType !== 'regression' ? ['accuracy', 'f1'] : [];
}

function countsOf(classes: Tally['classes'], label: number): ClassCounts {
  if (!classes.has(label)) classes.set(label, { right: 0, predicted: 0, actual: 0 });
  return classes.get(label) as ClassCounts;
}

const numbersOf = (tensor: Tensor): number[] => Array.from(tensor.toTypedArray() as ArrayLike<number | bigint>, Number);

function addClasses(tally: Tally, predicted: Tensor, actual: Tensor): void {
  const guesses = numbersOf(predicted);
  numbersOf(actual).forEach((label, index) => {
    if (label === IGNORED_LABEL) return;
    const isRight = Number(guesses[index] === label);
    tally.predictions++;
    tally.right += isRight;
    countsOf(tally.classes, label).right += isRight;
    countsOf(tally.classes, label).actual++;
    countsOf(tally.classes, guesses[index]).predicted++;
  });
}

/** Each output is a yes or a no. A row is right if all of its outputs are. */
function addLabelSets(tally: Tally, logits: Tensor, labels: Tensor): void {
  const [predicted, actual] = [logits.gt(0), labels.gt(0.5)].map((flags) => flags.flatten(0, -2));
  tally.predictions += predicted.shape[0];
  tally.right += predicted.eq(actual).all(1).sum().item();
  const [right, guessed, wanted] = [predicted.logicalAnd(actual), predicted, actual].map((x) => numbersOf(x.sum(0)));
  right.forEach((_, label) =>
    addCounts(tally, label, { right: right[label], predicted: guessed[label], actual: wanted[label] }),
  );
}

function addCounts(tally: Tally, label: number, more: ClassCounts): void {
  const counts = countsOf(tally.classes, label);
  for (const key of ['right', 'predicted', 'actual'] as const) counts[key] += more[key];
}

function addPredictions(tally: Tally, { model, shiftsLabels }: Objective, output: unknown, labels: unknown): void {
  const refuse = (needs: string): never => {
    const got = [output, labels].map((x) => (x instanceof Tensor ? formatShape(x.shape) : describeValue(x)));
    throw new Error(`Trainer: accuracy and f1 need ${needs}, got the output ${got[0]} and the labels ${got[1]}`);
  };
  if (!(output instanceof Tensor && labels instanceof Tensor) || output.dims < 2) return refuse('logits and labels');
  const logits = shiftsLabels ? output.narrow(-2, 0, labels.shape.at(-1) as number) : output;
  const [rows, classes] = [logits.shape.slice(0, -1), logits.shape.at(-1)];
  const hasOneEach = sameShape(labels.shape, rows) || sameShape(labels.shape, [...rows, 1]);
  const isWhole = (): boolean => !isFloat(labels) || labels.eq(labels.round()).all().item() === 1;

  if (model.task === 'questionAnswering') return addClasses(tally, logits.argmax(1), labels);
  if (model.problemType === 'regression' || (hasOneEach && !isWhole())) return refuse('classes, not a regression');
  if (hasOneEach) return addClasses(tally, classes === 1 ? logits.gt(0) : logits.argmax(-1), labels);
  if (!sameShape(labels.shape, logits.shape)) return refuse('a label for each row of logits');
  if (model.problemType === 'multi_label_classification') return addLabelSets(tally, logits, labels);
  const areProbabilities = labels.to('float32').sum(-1).sub(1).abs().max().item() < 0.01;
  if (areProbabilities) return addClasses(tally, logits.argmax(-1), labels.argmax(-1));
  refuse("a class for each row, or a model whose problemType is 'multi_label_classification'");
}

export function addBatch(tally: Tally, objective: Objective, batch: unknown, samples: number): void {
  const count = objective.count(batch, samples);
  if (count === 0) return;
  noGrad(() => {
    const [loss, output] = objective.lossAndOutput(batch);
    tally.lossSum += loss.item() * count;
    tally.count += count;
    if (metricsOf(objective).some((name) => name !== 'perplexity')) {
      addPredictions(tally, objective, output(), objective.labels(batch));
    }
  });
}

/** `f1` is the plain mean over the classes that were predicted or wanted. */
export function score(objective: Objective, tallies: readonly Tally[]): Metrics {
  const total = emptyTally();
  for (const tally of tallies) {
    for (const key of ['lossSum', 'count', 'predictions', 'right'] as const) total[key] += tally[key];
    tally.classes.forEach((counts, label) => addCounts(total, label, counts));
  }
  if (total.count === 0)
    throw new Error(`Trainer: an evaluation needs at least one label that is not ${IGNORED_LABEL}`);
  const loss = total.lossSum / total.count;
  const seen = [...total.classes.values()].filter(({ predicted, actual }) => predicted + actual > 0);
  const f1Sum = seen.reduce((sum, { right, predicted, actual }) => sum + (2 * right) / (predicted + actual), 0);
  const all = { accuracy: total.right / total.predictions, f1: f1Sum / (seen.length || 1), perplexity: Math.exp(loss) };
  return { loss, ...Object.fromEntries(metricsOf(objective).map((name) => [name, all[name]])) };
}
