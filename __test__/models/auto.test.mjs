// The Auto classes: changing heads, older checkpoints, new families, and what they refuse.
import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import { setImmediate } from 'node:timers/promises';
import { arange, Embedding, Linear, load, manualSeed, memoryStats, ones, save, tensor } from '@weft-ml/framework';
import {
  AutoModel,
  AutoModelForCausalLM,
  AutoModelForImageClassification,
  AutoModelForMaskedLM,
  AutoModelForQuestionAnswering,
  AutoModelForSequenceClassification as Classifier,
  AutoModelForTokenClassification,
  Backbone,
  registerModel,
} from '@weft-ml/framework/models';
import { casePath, editedCopy, readCase } from '../helpers/families.mjs';
import { fixture, newFolder, readJson } from '../helpers/models.mjs';
import { assertNear, snapshot } from '../helpers/modules.mjs';

const encoder = (name) => casePath(`encoders/${name}`);
const withConfig = (name, changes) => editedCopy(encoder(name), { 'config.json': changes });

/** A copy of a case, whose `[key, tensor]` pairs have been through `edit`. */
function withWeights(name, edit) {
  const folder = editedCopy(encoder(name), {});
  const file = join(folder, 'model.safetensors');
  save(file, Object.fromEntries(edit(Object.entries(load(file)))));
  return folder;
}

const warnings = [];
process.removeAllListeners('warning').on('warning', ({ message }) => warnings.push(message));

describe('under a new head', () => {
  test('a backbone keeps its weights, and the fresh and unused ones are named', async () => {
    const model = await Classifier.fromPretrained(encoder('bert-mask'), { labels: ['a', 'b', 'c'] });
    const fresh = ['bert.pooler.dense.weight', 'bert.pooler.dense.bias', 'classifier.weight', 'classifier.bias'];
    assert.deepEqual(model.loadingInfo.freshKeys, fresh);
    const [saved, state] = [load(encoder('bert-mask')), model.stateDict()];
    const [kept, unused] = ['bert.', 'cls.'].map((start) => Object.keys(saved).filter((key) => key.startsWith(start)));
    assert.deepEqual(model.loadingInfo.unusedKeys, unused);
    for (const key of kept) assertNear(state[key], saved[key], 0);
    await setImmediate();
    assert.match(warnings.at(-1), /fresh.*classifier\.weight.*\n.*unused.*cls\.predictions\.bias/);
  });

  test("fresh weights are drawn as transformers' are, and train", async () => {
    manualSeed(0);
    const { head } = await Classifier.fromPretrained(encoder('distilbert-base'), { labels: 500 });
    assertNear([head.classifier.weight.std().item(), head.classifier.bias.abs().max().item()], [0.02, 0], 1e-3);
    const modern = await Classifier.fromPretrained(encoder('modernbert-base'), { labels: 500, dtype: 'bfloat16' });
    assertNear([modern.head.classifier.weight.abs().max().item()], [2 / Math.sqrt(8)], 0.01);
    assertNear(modern.stateDict()['head.norm.weight'], ones([8]));
    modern.loss([[3, 4]], [499]).backward();
    assert.ok(modern.parameters().every(({ grad, dtype }) => grad && dtype === 'bfloat16'));
  });

  test('a new output layer is tied to the embeddings', async () => {
    const model = await AutoModelForMaskedLM.fromPretrained(encoder('distilbert-base'));
    assert.equal(model.head.vocab_projector.weight, model.baseModel.tokenEmbeddings.weight);
    assertNear(
      model.head.vocab_projector.weight,
      load(encoder('distilbert-base'))['embeddings.word_embeddings.weight'],
    );
  });

  test('other labels replace the last layer alone, and are saved', async () => {
    const freshFor = async (labels, name = 'roberta-class') =>
      (await Classifier.fromPretrained(encoder(name), { labels })).loadingInfo.freshKeys;
    const last = ['classifier.out_proj.weight', 'classifier.out_proj.bias'];
    assert.deepEqual(await freshFor(['billing', 'bug', 'praise']), last);
    assert.deepEqual(await freshFor(1), last);
    assert.deepEqual(await freshFor(['bug', 'billing', 'praise']), []);
    assert.deepEqual(await freshFor(['x', 'y', 'z'], 'xlm-roberta-multilabel'), []);

    const [model, folder] = [
      await Classifier.fromPretrained(encoder('bert-class'), { labels: ['x', 'y'] }),
      newFolder(),
    ];
    model.loss([[3, 4]], [[1, 1]]);
    model.savePretrained(folder);
    const { id2label, label2id, problem_type } = readJson(folder, 'config.json');
    assert.deepEqual(
      [id2label, label2id],
      [
        { 0: 'x', 1: 'y' },
        { x: 0, y: 1 },
      ],
    );
    assert.equal(problem_type, 'multi_label_classification');
  });

  test('a tagger becomes a model for answers, or a bare one', async () => {
    const answers = await AutoModelForQuestionAnswering.fromPretrained(encoder('mpnet-tokens'));
    assert.deepEqual(answers.forward([[3, 4, 5]]).shape, [1, 3, 2]);
    const bare = await AutoModel.fromPretrained(encoder('distilbert-tokens'));
    assert.deepEqual(bare.loadingInfo, { freshKeys: [], unusedKeys: ['classifier.bias', 'classifier.weight'] });
  });
});

test('older spellings of keys load', async () => {
  const older = (key) => key.replace('LayerNorm.weight', 'LayerNorm.gamma').replace('LayerNorm.bias', 'LayerNorm.beta');
  const wanted = snapshot(await Classifier.fromPretrained(encoder('bert-class')));
  for (const prefix of ['bert.', '']) {
    const folder = withWeights('bert-class', (entries) => [
      ...entries.map(([key, value]) => [older(key).replace('bert.', prefix), value]),
      [`${prefix}embeddings.position_ids`, arange(12)],
    ]);
    assert.equal(snapshot(await Classifier.fromPretrained(folder)), wanted);
  }
});

test('a whole number that Python holds as a float is saved as one', async () => {
  const [source, saved] = [editedCopy(encoder('modernbert-base'), {}), newFolder()];
  const file = join(source, 'config.json');
  writeFileSync(file, readFileSync(file, 'utf8').replace('{', '{"notes": {"weight": 1.0, "count": 1},'));
  (await AutoModel.fromPretrained(source)).savePretrained(saved);
  const text = readFileSync(join(saved, 'config.json'), 'utf8');
  for (const entry of ['"weight": 1.0,', '"count": 1\n', '"local_rope_theta": 10000.0', '"hidden_size": 8,']) {
    assert.ok(text.includes(entry), entry);
  }
});

test('loading holds the weights once', async () => {
  const folder = newFolder();
  AutoModelForMaskedLM.fromConfig('distilbert', { dim: 48, hiddenDim: 8, nLayers: 1 }).savePretrained(folder);
  const before = memoryStats().liveBytes;
  const model = await Classifier.fromPretrained(folder);
  assert.ok(memoryStats().liveBytes - before < 1.1 * model.parameters().reduce((sum, { size }) => sum + 4 * size, 0));
});

test("a new DistilBERT's positions can start as sines and cosines", () => {
  const model = AutoModel.fromConfig('distilbert', { dim: 4, nHeads: 1, hiddenDim: 2, sinusoidalPosEmbds: true });
  const wanted = [Math.sin(7), Math.cos(7), Math.sin(0.07), Math.cos(0.07)];
  assertNear(model.stateDict()['embeddings.position_embeddings.weight'].select(0, 7), wanted);
});

test('labels may be arrays, and a batch may have none that count', async () => {
  for (const name of ['bert-regression', 'xlm-roberta-multilabel', 'bert-class', 'bert-tokens', 'bert-answers']) {
    const { Auto, expected, extras } = readCase(encoder(name));
    const model = await Auto.fromPretrained(encoder(name));
    assertNear(model.loss(expected.input.toArray(), expected.labels.toArray(), extras), expected.loss);
  }
  const tagger = await AutoModelForTokenClassification.fromPretrained(encoder('bert-tokens'));
  assert.equal(tagger.loss([[3, 4]], [[-100, -100]]).item(), NaN);
});

test('BERT and RoBERTa continue a text with the tokens that forward finds likeliest', async () => {
  const prompts = [[5, 9, 4, 17], [8]];
  const options = { maxNewTokens: 5, eosTokenId: null, suppressTokens: [1] };
  for (const name of ['bert-causal', 'roberta-causal']) {
    const model = await AutoModelForCausalLM.fromPretrained(encoder(name));
    const likeliest = (ids) => model.forward(ids).select(0, -1).scatter(0, [1], -Infinity).argmax().item();
    const texts = prompts.map((prompt) => Array.from({ length: 5 }).reduce((ids) => [...ids, likeliest(ids)], prompt));
    assert.deepEqual(model.generate(prompts[0], options), texts[0]);
    assert.deepEqual(model.generate(prompts, options), texts);
  }
  await assert.rejects(AutoModelForCausalLM.fromPretrained(encoder('bert-mask')), /isDecoder must be true/);
});

test('a registered family gets heads, saving and loading', async () => {
  class Bag extends Backbone {
    constructor(config) {
      super();
      this.words = new Embedding(10, config.width);
    }

    forward(ids) {
      return this.words.forward(ids);
    }
  }
  const family = {
    name: 'Bag',
    modelType: 'bag',
    prefix: 'bag',
    schema: { width: [{ needs: 'a whole number', accepts: Number.isInteger }, 4] },
    backbone: (config) => new Bag(config),
    heads: { tokenClassification: (config) => ({ score: new Linear(config.width, config.numLabels) }) },
  };
  registerModel(family);
  const [base, folder] = [AutoModel.fromConfig('bag', { width: 3 }), newFolder()];
  base.savePretrained(folder);
  const model = await AutoModelForTokenClassification.fromPretrained(folder, { labels: 5 });
  assert.deepEqual(Object.keys(model.stateDict()), ['bag.words.weight', 'score.weight', 'score.bias']);
  assertNear(model.forward([[1, 2]]), model.head.score.forward(base.forward([[1, 2]])));
  assert.ok(model.head.score.weight.ne(0).all().item());
  assert.throws(() => registerModel({ ...family, heads: { tagging: () => ({}) } }), /heads.tagging is not a task/);
});

describe('fromPretrained refuses', () => {
  const without = (pattern) => (entries) => entries.filter(([key]) => !pattern.test(key));
  const adding = (key) => (entries) => [...entries, [key, ones([2])]];
  const folderWith = (...names) => {
    const folder = newFolder();
    for (const name of names) writeFileSync(join(folder, name), '{"model_type": "bert"}');
    return folder;
  };
  const withoutWeights = () => folderWith('config.json', 'checkpoint.safetensors', 'adapter_model.safetensors');
  for (const [what, source, message, options] of [
    ['an unknown family', () => withConfig('bert-class', { model_type: 'albert' }), /"albert" is of no known.*bert, /],
    ["timm's format", () => fixture('resnet18'), /no model_type.*ResNet.fromPretrained/],
    ['a task that the family lacks', () => encoder('vit-class'), /ViT has no model for sequenceClassification/],
    ['a folder with no config', newFolder, /the folder has no config.json/],
    ['adapters alone', () => folderWith('adapter_config.json'), /holds LoRA adapters.*LoRA.fromPretrained/],
    ['a run with no saved model', withoutWeights, /there is no model.safetensors/],
    ['cross attention', () => withConfig('bert-class', { add_cross_attention: true }), /sets add_cross_attention/],
    ['relative positions', () => withConfig('bert-class', { position_embedding_type: 'relative_key' }), /position_emb/],
    ['pruned heads', () => withConfig('distilbert-class', { pruned_heads: { 0: [1] } }), /sets pruned_heads/],
    ['scaled rotations', () => withConfig('modernbert-class', { rope_scaling: { type: 'yarn' } }), /type to "yarn"/],
    ['a lost layer', () => withWeights('bert-mask', without(/layer\.1\.output/)), /missing keys: bert.encoder.layer.1/],
    ['a lost head', () => withWeights('bert-class', without(/^classifier/)), /missing keys: classifier.weight/],
    ['a layer too many', () => withConfig('bert-base', { num_hidden_layers: 1 }), /unexpected keys: bert.encoder/],
    ['a stray key', () => withWeights('bert-class', adding('crf.weight')), /unexpected keys: crf.weight/],
    ['a wrong shape', () => withConfig('bert-class', { num_labels: 5 }), /classifier.weight needs \[5, 8\]/],
    ['no labels', () => encoder('bert-class'), /labels must be/, { labels: [] }],
    ['an unknown setting', () => encoder('bert-class'), /Did you mean 'hiddenAct'/, { config: { hidden_act: 'relu' } }],
  ]) {
    test(what, () => assert.rejects(Classifier.fromPretrained(source(), options), message));
  }

  test('labels for a model that has none', () =>
    assert.rejects(AutoModel.fromPretrained(encoder('bert-base'), { labels: 2 }), /labels are for a classifier/));
});

test('forward and loss name what is wrong with their input', async () => {
  const model = await Classifier.fromPretrained(encoder('roberta-class'));
  const tagger = await AutoModelForTokenClassification.fromPretrained(encoder('bert-tokens'));
  const vit = await AutoModelForImageClassification.fromPretrained(encoder('vit-class'));
  const answerer = await AutoModelForQuestionAnswering.fromPretrained(encoder('bert-answers'));
  const types = { tokenTypeIds: tensor([[0, 2]], { dtype: 'int64' }) };
  for (const [run, message] of [
    [() => model.forward([Array(11).fill(3)]), /Roberta: reads 10 tokens at most, got 11.*maxLength: 10/],
    [() => model.forward([[3, 20]]), /Roberta: the token ids: .*20/],
    [() => tagger.forward([[3, 4]], types), /Bert: tokenTypeIds: .*2/],
    [() => model.forward([3, 4]), /needs token ids of shape \[batch, time\], got \[2\]/],
    [() => model.forward('text'), /the input must be token ids/],
    [() => model.forward([[3, 4]], { attentionMask: ones([1, 3]) }), /attentionMask must have shape \[1, 2\]/],
    [() => model.loss([[3, 4]], [3]), /RobertaForSequenceClassification.loss: .*3/],
    [() => model.loss([[3, 4]], ['bug']), /RobertaForSequenceClassification.loss: .*'bug'/],
    [() => model.loss([[3, 4]], [0, 1]), /labels must have shape \[1\], got \[2\]/],
    [() => model.loss([[3, 4]], [[0, 1]]), /labels for multi_label_classification must have shape \[1, 3\]/],
    [() => tagger.loss([[3, 4]], [[0, 4]]), /BertForTokenClassification.loss: .*4/],
    [() => answerer.loss([[3, 4]], [[1, 7]]), /at least one answer within the 2 tokens, got the place 7/],
    [() => vit.forward(ones([1, 2, 6, 6])), /ViT: needs images of shape \[batch, 2, 4, 4\], got \[1, 2, 6, 6\]/],
  ]) {
    assert.throws(() => run().toArray(), message);
  }
});
