// Tunes sentence embeddings so that each query lies close to its answer, and then searches the answers with them.
//
//   node --import tsx examples/tune-embeddings.ts                              help texts kept in this repository
//   node --import tsx examples/tune-embeddings.ts --csv FILE --search "..."    your own, with the columns query and answer

import { crossEntropyLoss, manualSeed, readCsv, tensor } from '@weft-ml/framework';
import { SentenceEncoder, Trainer } from '@weft-ml/framework/models';
import { readFlags, run } from './shared/command-line.js';
import { holdOut, supportFile, trainAndSave } from './shared/fine-tuning.js';

/** Cosines lie between -1 and 1, which is too narrow a range for logits. */
const SCALE = 20;
const UNIT_LENGTH = { normalizeEmbeddings: true };

run(async () => {
  const flags = readFlags({
    csv: supportFile('pairs.csv'),
    query: 'query',
    answer: 'answer',
    model: 'sentence-transformers/all-MiniLM-L6-v2',
    epochs: 4,
    batch: 16,
    lr: 5e-5,
    out: 'out/tune-embeddings',
    search: 'use it on a train with no wifi',
  });
  const columns = [flags.query, flags.answer];
  const { texts } = readCsv(flags.csv, { columns, text: columns });
  const answers = [...new Set(texts[flags.answer])];
  const [trainData, heldOut] = holdOut(
    texts[flags.query].map((query, row) => ({ query, answer: texts[flags.answer][row] })),
  );

  manualSeed(0);
  const encoder = await SentenceEncoder.fromPretrained(flags.model);
  const cosines = (queries: string[]) =>
    encoder.encode(queries, UNIT_LENGTH).matmul(encoder.encode(answers, UNIT_LENGTH).transpose());
  const places = new Map(answers.map((answer, place) => [answer, place]));
  const wanted = tensor(
    heldOut.map(({ answer }) => places.get(answer) as number),
    { dtype: 'int64' },
  );
  const recall = () =>
    cosines(heldOut.map(({ query }) => query))
      .argmax(1)
      .eq(wanted)
      .sum()
      .item() / heldOut.length;
  const before = recall();

  const trainer = new Trainer(encoder, {
    trainData,
    // Each query must pick its own answer among the batch's. Where answers never repeat, encoder.loss does the same.
    loss({ query, answer }) {
      const choices = [...new Set(answer)];
      const scores = encoder.embed(query, UNIT_LENGTH).matmul(encoder.embed(choices, UNIT_LENGTH).transpose());
      return crossEntropyLoss(
        scores.mul(SCALE),
        answer.map((text) => choices.indexOf(text)),
      );
    },
    extraMetrics: () => ({ recall: recall() }),
    epochs: flags.epochs,
    batchSize: flags.batch,
    lr: flags.lr,
    warmupSteps: 0.1,
    outputDir: flags.out,
  });

  await trainAndSave(trainer, flags.out, ({ history }) => {
    encoder.savePretrained(flags.out);
    const [was, is] = [before, history[history.length - 1].recall].map((share) => Math.round(share * heldOut.length));
    console.log(
      `The right answer comes first for ${is} of ${heldOut.length} held-out queries. Before, it did for ${was}.`,
    );
    console.log(`Saved to ${flags.out}, which SentenceEncoder and Python's sentence-transformers load.`);

    console.log(`Nearest to "${flags.search}":`);
    const { values, indices } = cosines([flags.search]).squeeze(0).topk(Math.min(3, answers.length));
    indices
      .toFloat32()
      .forEach((place, rank) => console.log(`  ${values.toFloat32()[rank].toFixed(2)}  ${answers[place]}`));
  });
});
