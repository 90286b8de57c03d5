// The loss of a layer that scores a whole vocabulary. Its logits are a model's largest tensor by far, so they are made
// and used a few rows at a time.

import { checkpoint, crossEntropyLoss, stack, type Tensor } from '../core/index.js';
import { ops } from '../core/tensor.js';
import { onBehalfOf } from '../core/options.js';
import { tracing } from '../core/tracing.js';
import { IGNORED_LABEL } from '../core/rules.js';
import { Linear, type Layer } from '../nn/index.js';
import { isPlain } from './layers.js';
import { placesOf } from './model.js';

const ROWS_AT_ONCE = 128;

/** Squeezes logits smoothly into the range from `-cap` to `cap`. */
export function softCapped(logits: Tensor, cap?: number | null): Tensor {
  return cap ? logits.div(cap).tanh().mul(cap) : logits;
}

/** The mean cross entropy of `softCapped(head.forward(features), cap)`. Each row of features has a label, or -100. */
export function vocabularyLoss(op: string, head: Layer, features: Tensor, labels: Tensor, cap?: number | null) {
  let [rows, targets] = [features.flatten(0, -2), labels.flatten()];
  // Ignored rows need no logits. `compile` cannot follow shapes that depend on values, so there they stay.
  if (!tracing.current) {
    const places = placesOf(targets.ne(IGNORED_LABEL));
    if (places.size < targets.size) [rows, targets] = [rows.indexSelect(0, places), targets.indexSelect(0, places)];
  }
  return onBehalfOf(op, () =>
    isPlain(head, Linear)
      ? ops.linearCrossEntropy(rows, head.weight, head.bias, targets, cap)
      : lossOfAnyHead(head, rows, targets, cap),
  );
}

/** For a head that is more than a product, as with LoRA. It is slower: backward computes each chunk's logits again. */
function lossOfAnyHead(head: Layer, rows: Tensor, targets: Tensor, cap?: number | null): Tensor {
  const wide = rows.dtype === 'float64' ? 'float64' : 'float32';
  const summedLoss = (features: Tensor, labels: Tensor): Tensor =>
    crossEntropyLoss(softCapped(head.forward(features), cap).to(wide), labels, { reduction: 'sum' });
  const labels = targets.split(ROWS_AT_ONCE);
  const sums = rows.split(ROWS_AT_ONCE).map((features, chunk) => checkpoint(summedLoss, features, labels[chunk]));
  return stack(sums).sum().div(targets.ne(IGNORED_LABEL).sum());
}
