// Trains a text classifier on a CSV file, scores it on rows that it has not seen, and saves it.
//
//   node --import tsx examples/classify-text.ts                                        support tickets kept in this repository
//   node --import tsx examples/classify-text.ts --csv FILE --text body --label queue   your own, with its columns' names

import { manualSeed, noGrad, readCsv } from '@weft-ml/framework';
import { AutoModelForSequenceClassification, classificationCollator } from '@weft-ml/framework/models';
import { loadTokenizer, Trainer } from '@weft-ml/framework/models';
import { readFlags, run } from './shared/command-line.js';
import { holdOut, supportFile, trainAndSave } from './shared/fine-tuning.js';

run(async () => {
  const flags = readFlags({
    csv: supportFile('tickets.csv'),
    text: 'text',
    label: 'label',
    model: 'distilbert/distilbert-base-uncased',
    epochs: 4,
    batch: 8,
    tokens: 128,
    lr: 1e-4,
    out: 'out/classify-text',
    try: 'You took my money twice this month',
  });
  const table = readCsv(flags.csv, { columns: [flags.label], text: [flags.text], categorical: [flags.label] });
  const [labels, classes] = [table.categories[flags.label], table.column(flags.label).toFloat32()];
  if (labels.length < 2)
    throw new Error(`The column '${flags.label}' must have at least 2 classes, got ${labels.length}`);
  const [trainData, evalData] = holdOut(table.texts[flags.text].map((text, row) => ({ text, label: classes[row] })));

  manualSeed(0);
  const tokenizer = await loadTokenizer(flags.model);
  const model = await AutoModelForSequenceClassification.fromPretrained(flags.model, { labels });
  const trainer = new Trainer(model, {
    trainData,
    evalData,
    collate: classificationCollator(tokenizer, { maxLength: flags.tokens }),
    epochs: flags.epochs,
    batchSize: flags.batch,
    lr: flags.lr,
    warmupSteps: 0.1,
    keepBest: 'loss',
    outputDir: flags.out,
  });

  await trainAndSave(trainer, flags.out, ({ best }) => {
    model.savePretrained(flags.out);
    tokenizer.savePretrained(flags.out);
    console.log(
      `On ${evalData.length} held-out rows: accuracy ${best?.accuracy.toFixed(2)}, F1 ${best?.f1.toFixed(2)}`,
    );
    console.log(`Saved to ${flags.out}, which fromPretrained and Python's transformers load.`);

    const { inputIds } = tokenizer.encodeBatch([flags.try], { maxLength: flags.tokens });
    const chances = noGrad(() => model.forward(inputIds).softmax());
    console.log(`"${flags.try}": ${labels[chances.argmax().item()]} (${chances.max().item().toFixed(2)})`);
  });
});
