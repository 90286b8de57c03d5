// Fine-tuning steps of published architectures, with random weights. fine_tuning.py takes them with transformers.

import * as ml from '@weft-ml/framework';
import { AutoModelForCausalLM, AutoModelForSequenceClassification, LoRA } from '@weft-ml/framework/models';
import type { Step } from './timing.js';

function stepOf(parameters: ml.Parameter[], lossOf: () => ml.Tensor): Step {
  const optimizer = new ml.AdamW(parameters, 5e-5);
  return () => {
    optimizer.zeroGrad();
    const loss = lossOf();
    loss.backward();
    optimizer.step();
    return loss;
  };
}

/** 16 texts of 38 to 128 tokens, padded to 128. The default config is distilbert-base's, with its dropout. */
export function distilbert(): Step {
  const model = AutoModelForSequenceClassification.fromConfig('distilbert').train();
  const attentionMask = ml
    .arange(128)
    .lt(ml.arange(38, 129, 6).unsqueeze(1))
    .to('int64');
  const [ids, labels] = [ml.randint(1, 30522, [16, 128]).mul(attentionMask), ml.randint(0, 2, [16])];
  return stepOf(model.parameters(), () => model.loss(ids, labels, { attentionMask }));
}

/** SmolLM2-135M's shape on 4 × 256 tokens, with adapters where PEFT puts them by default. */
export function llamaLora(): Step {
  const model = AutoModelForCausalLM.fromConfig('llama', {
    vocabSize: 49152,
    hiddenSize: 576,
    intermediateSize: 1536,
    numHiddenLayers: 30,
    numAttentionHeads: 9,
    numKeyValueHeads: 3,
    tieWordEmbeddings: true,
  }).train();
  const lora = new LoRA(model, { rank: 8, alpha: 16, targets: ['q_proj', 'v_proj'] });
  const ids = ml.randint(0, 49152, [4, 256]);
  return stepOf(lora.parameters(), () => model.loss(ids, ids));
}
