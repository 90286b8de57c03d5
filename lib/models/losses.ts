// The losses of the heads, as `transformers` computes them.

import { bceWithLogitsLoss, crossEntropyLoss, mseLoss, Tensor, tensor, type Index } from '../core/index.js';
import type { TensorData } from '../core/index.js';
import { asIndex } from '../core/ops/indexing.js';
import { onBehalfOf } from '../core/options.js';
import { aTensor, check, formatShape, IGNORED_LABEL, sameShape } from '../core/rules.js';
import { tracing } from '../core/tracing.js';
import type { ProblemType } from './labels.js';

const someLabels = { needs: 'a tensor or an array', accepts: aTensor.accepts };

/** Whole-number labels of a known shape, from a tensor or from arrays. */
export function readLabelIds(op: string, labels: Index, shape: readonly number[], like: Tensor): Tensor {
  const ids = check(op, 'labels', asIndex(op, labels, like) as Tensor, someLabels);
  if (sameShape(ids.shape, shape)) return ids;
  throw new Error(`${op}: labels must have shape ${formatShape(shape)}, got ${formatShape(ids.shape)}`);
}

/** The mean cross entropy of logits with the classes last, for one label for each row. */
export function labelLoss(op: string, logits: Tensor, labels: Tensor, ignoreIndex = IGNORED_LABEL): Tensor {
  return onBehalfOf(op, () => crossEntropyLoss(logits, labels, { ignoreIndex }));
}

/** One output is a regression. Otherwise a number for each output makes it a choice of several labels. */
export function guessProblem(logits: Tensor, labels: TensorData): ProblemType {
  const outputs = logits.shape[1];
  if (outputs === 1) return 'regression';
  const [row] = Array.isArray(labels) ? labels : [];
  const columns = labels instanceof Tensor ? labels.shape[1] : ((row as ArrayLike<number> | undefined)?.length ?? 1);
  return columns > 1 ? 'multi_label_classification' : 'single_label_classification';
}

/** For `[batch, outputs]` logits. */
export function classificationLoss(op: string, logits: Tensor, labels: TensorData, problem: ProblemType): Tensor {
  const [batch, outputs] = logits.shape;
  if (problem === 'single_label_classification') {
    const ids = labels instanceof Tensor && labels.dims === 2 ? labels.squeeze(1) : (labels as Index);
    return labelLoss(op, logits, readLabelIds(op, ids, [batch], logits));
  }
  const given = labels instanceof Tensor ? labels : onBehalfOf(op, () => tensor(labels, { device: logits.device }));
  const targets = outputs === 1 && given.dims === 1 ? given.unsqueeze(1) : given;
  if (!sameShape(targets.shape, logits.shape)) {
    const [needs, got] = [outputs === 1 ? [batch] : logits.shape, given.shape].map(formatShape);
    throw new Error(`${op}: labels for ${problem} must have shape ${needs}, got ${got}`);
  }
  // 16 bits would round the targets.
  const dtype = logits.dtype === 'float64' ? 'float64' : 'float32';
  return (problem === 'regression' ? mseLoss : bceWithLogitsLoss)(logits.to(dtype), targets.to(dtype));
}

/** For `[batch, time, 2]` logits, and each answer's first and last token. One that is past the text does not count. */
export function answerLoss(op: string, logits: Tensor, labels: Index): Tensor {
  const [batch, time] = logits.shape;
  const given = readLabelIds(op, labels, [batch, 2], logits);
  // A mean over no answers would be NaN. `compile` cannot follow a test of values.
  const nearest = tracing.current ? 0 : given.min(0).max().item();
  if (nearest >= time) {
    throw new Error(`${op}: labels must put at least one answer within the ${time} tokens, got the place ${nearest}`);
  }
  const places = given.clamp(0, time);
  const [start, end] = [0, 1].map((side) => labelLoss(op, logits.select(2, side), places.select(1, side), time));
  return start.add(end).div(2);
}
