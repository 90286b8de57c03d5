// 'text-classification' and 'image-classification': the best labels of each input.

import { cat, type Tensor } from '../../../core/index.js';
import { AutoModelForImageClassification, AutoModelForSequenceClassification } from '../../auto.js';
import type { LabelConfig } from '../../labels.js';
import { loadProcessor } from '../../processors/load.js';
import { loadAdapters } from '../adapters.js';
import { Batcher, type BatchTask, type Row } from '../batcher.js';
import type { Runner } from '../ticket.js';
import type { Setup } from '../protocol.js';
import type { ClassificationOptions, LabelScore, TextClassificationOptions, TextOrPair } from '../types.js';
import { unpack } from './media.js';
import { batchOf, loadTextModel, type TextRow } from './texts.js';

/** An image costs about as much as a text of a token for each such square of pixels. */
const PATCH = 16;

export async function textClassification(setup: Setup): Promise<Runner> {
  const { model, tokenizer, reader, adapters } = await loadTextModel(AutoModelForSequenceClassification, setup);
  const task: BatchTask<TextOrPair, TextClassificationOptions, TextRow, Tensor> = {
    read: (input, options) => ({
      rows: [reader.read(typeof input === 'string' ? [input] : [input.text, input.textPair], options)],
      finish: ([logits]) => bestLabels(logits, model.config, options),
    }),
    run: (rows) => rowsOf(model.forward(...batchOf(model, tokenizer, rows))),
  };
  return new Batcher(task, adapters, setup.maxBatch);
}

export async function imageClassification({ source, options, adapters, maxBatch }: Setup): Promise<Runner> {
  const model = await AutoModelForImageClassification.fromPretrained(source, options);
  const processor = await loadProcessor(source, { revision: options.revision });
  const task: BatchTask<unknown, ClassificationOptions, Row & { pixels: Tensor }, Tensor> = {
    isBulky: true,
    async read(input, options) {
      const pixels = await processor([unpack(input)]);
      const [, , height, width] = pixels.shape;
      const row = { pixels, length: Math.ceil((height * width) / PATCH ** 2), kind: String(pixels.shape) };
      return { rows: [row], finish: ([logits]) => bestLabels(logits, model.config, options) };
    },
    run: (rows) => rowsOf(model.forward(cat(rows.map(({ pixels }) => pixels)))),
  };
  return new Batcher(task, await loadAdapters(model, adapters), maxBatch);
}

function rowsOf(logits: Tensor): Tensor[] {
  return logits.to({ device: 'cpu', dtype: 'float32' }).unbind(0);
}

function bestLabels(logits: Tensor, config: LabelConfig, options: ClassificationOptions): LabelScore[] {
  const { id2label, numLabels, problemType } = config;
  const isIndependent = problemType === 'multi_label_classification' || numLabels === 1;
  const { topK, functionToApply = problemType === 'regression' ? 'none' : isIndependent ? 'sigmoid' : 'softmax' } =
    options;
  const scores = functionToApply === 'none' ? logits : logits[functionToApply]();
  return best(scores, topK ?? numLabels).map(([id, score]) => ({ label: id2label[id], score }));
}

/** The places and values of the highest scores, the best first. */
export function best(scores: Tensor, count: number): [place: number, score: number][] {
  const { values, indices } = scores.topk(Math.min(count, scores.size));
  const highest = values.toFloat32();
  return (indices.toArray() as number[]).map((place, rank) => [place, highest[rank]]);
}
