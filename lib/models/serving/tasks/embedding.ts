// 'feature-extraction': a vector for each text.

import { SentenceEncoder } from '../../sentence/encoder.js';
import { loadAdapters } from '../adapters.js';
import { Batcher, type BatchTask, type Row } from '../batcher.js';
import type { Runner } from '../ticket.js';
import type { Embedded, Setup } from '../protocol.js';
import type { FeatureExtractionOptions } from '../types.js';
import { TextReader } from './texts.js';

interface Sentence extends Row {
  ids: number[];
  options: Pick<FeatureExtractionOptions, 'prompt' | 'truncateDim' | 'normalizeEmbeddings'>;
}

export async function featureExtraction({ task: op, source, options, adapters, maxBatch }: Setup): Promise<Runner> {
  const encoder = await SentenceEncoder.fromPretrained(source, options);
  const reader = new TextReader(op, encoder.tokenizer, encoder.maxSeqLength);
  const task: BatchTask<string, FeatureExtractionOptions, Sentence, Float32Array> = {
    read(text, given) {
      const { truncateDim, normalizeEmbeddings } = given;
      const options = { prompt: encoder.promptFor(op, given), truncateDim, normalizeEmbeddings };
      const ids = reader.readIds(options.prompt + text, given);
      return {
        rows: [{ ids, options, length: ids.length, kind: JSON.stringify(options) }],
        finish: ([vector]): Embedded => ({ vector, tokens: ids.length }),
      };
    },
    run(rows) {
      const ids = rows.map((row) => row.ids);
      const vectors = encoder.embedIds(op, ids, { ...rows[0].options, batchSize: rows.length });
      const [values, width] = [vectors.toFloat32(), vectors.shape[1]];
      return rows.map((_, row) => values.slice(row * width, (row + 1) * width));
    },
  };
  return new Batcher(task, await loadAdapters(encoder.model, adapters), maxBatch);
}
