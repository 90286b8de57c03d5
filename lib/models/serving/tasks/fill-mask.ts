// 'fill-mask': the likeliest tokens for a text's first mask.

import { arange, tensor, type Tensor } from '../../../core/index.js';
import { AutoModelForMaskedLM } from '../../auto.js';
import { runChain } from '../../layers.js';
import { Batcher, type BatchTask } from '../batcher.js';
import type { Runner } from '../ticket.js';
import type { Setup } from '../protocol.js';
import type { FilledMask, FillMaskOptions } from '../types.js';
import { best } from './classification.js';
import { batchOf, loadTextModel, type TextRow } from './texts.js';

export async function fillMask(setup: Setup): Promise<Runner> {
  const { model, tokenizer, reader, adapters } = await loadTextModel(AutoModelForMaskedLM, setup);
  const mask = tokenizer.maskTokenId;
  if (mask === undefined) throw new Error(`${setup.task}: the tokenizer of ${setup.source} has no mask token`);

  const task: BatchTask<string, FillMaskOptions, TextRow & { place: number }, Tensor> = {
    read(text, options) {
      const row = reader.read([text], options);
      const place = row.inputIds.indexOf(mask);
      if (place < 0) throw new Error(`${setup.task}: the text must hold ${tokenizer.idToToken(mask)}, got none`);
      const describe = ([token, score]: number[]): FilledMask => ({
        score,
        token,
        token_str: tokenizer.decode([token]),
        sequence: tokenizer.decode(row.inputIds.with(place, token), { skipSpecialTokens: true }),
      });
      return { rows: [{ ...row, place }], finish: ([chances]) => best(chances, options.topK!).map(describe) };
    },
    run(rows) {
      const [ids, inputs] = batchOf(model, tokenizer, rows);
      // The head is as wide as the vocabulary, so it gets only the masks.
      const isMask = arange(ids.shape[1]).eq(tensor(rows.map(({ place }) => [place])));
      const logits = runChain(model.head, model.baseModel.tokens(ids, isMask, inputs));
      return logits.to('float32').softmax().unbind(0);
    },
  };
  return new Batcher(task, adapters, setup.maxBatch);
}
