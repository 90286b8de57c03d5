// A small model and data set for the Trainer's tests. As a program, it trains them and saves what came of it:
//
//   node trainer-run.mjs FOLDER OPTIONS_AS_JSON
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import * as ml from '@weft-ml/framework';

/** Gives each token one of three classes. */
export class Tagger extends ml.Module {
  constructor(dropout = 0) {
    super();
    ml.manualSeed(0);
    this.body = new ml.Sequential(new ml.Embedding(9, 6), new ml.Dropout(dropout), new ml.Linear(6, 3));
  }

  forward(ids) {
    return this.body.forward(ids);
  }

  loss(ids, labels) {
    return ml.crossEntropyLoss(this.forward(ids), labels);
  }
}

/** Sample `i` has `i % 5` labels that count, so some have none. */
export const samples = (count, shift = 0) =>
  Array.from({ length: count }, (_, i) => {
    const ids = [0, 1, 2, 3].map((place) => (i * 7 + place * place) % 9);
    return { ids, labels: ids.map((id, place) => (place < i % 5 ? (id + shift) % 3 : -100)) };
  });

export const collate = (rows) => {
  const [inputIds, labels] = ['ids', 'labels'].map((key) =>
    ml.tensor(
      rows.map((row) => row[key]),
      { dtype: 'int64' },
    ),
  );
  return { inputIds, labels };
};

export const weightsOf = (model) => model.parameters().flatMap((parameter) => [...parameter.toFloat32()]);

export async function run({ dropout, signal, resume, ...options } = {}) {
  const model = new Tagger(dropout);
  const settings = { trainData: samples(25), evalData: samples(11), collate, lr: 0.05, progress: false, ...options };
  const trainer = new ml.Trainer(model, settings);
  return { ...(await trainer.train({ signal, resume })), weights: weightsOf(model) };
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  const [outputDir, { killAt, abortAt, ...options }] = [process.argv[2], JSON.parse(process.argv[3])];
  const stopper = new AbortController();
  const isLastRank = () => ml.initProcessGroup().rank === ml.initProcessGroup().size - 1;
  const onStep = ({ step }) => {
    if (step === killAt && isLastRank()) process.kill(process.pid, 'SIGKILL');
    if (step === abortAt && isLastRank()) stopper.abort();
  };
  const result = await run({ ...options, outputDir, onStep, signal: stopper.signal }).catch(String);
  writeFileSync(join(outputDir, `result-${ml.initProcessGroup().rank}.json`), JSON.stringify(result));
}
