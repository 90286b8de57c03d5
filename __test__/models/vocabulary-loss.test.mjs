// A language model's loss, which takes the logits in chunks, against the cross entropy of all of them.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { autocast, checkpoint, compile, crossEntropyLoss, full, grad, manualSeed } from '@weft-ml/framework';
import { memoryStats, noGrad, rand, randint, scope, SGD } from '@weft-ml/framework';
import { AutoModelForCausalLM, AutoModelForMaskedLM, LoRA } from '@weft-ml/framework/models';
import { assertNear } from '../helpers/modules.mjs';
import { runWithWeft } from '../helpers/processes.mjs';

const SMALL = { hiddenSize: 8, intermediateSize: 8, numHiddenLayers: 1, numAttentionHeads: 2, initializerRange: 0.5 };
// So many tokens that 150 rows make three chunks.
const VOCAB = 33_000;

function setUp(modelType = 'llama', config = {}) {
  manualSeed(0);
  const model = AutoModelForCausalLM.fromConfig(modelType, { ...SMALL, vocabSize: VOCAB, ...config });
  const ids = randint(0, model.config.vocabSize, [2, 90]);
  return { model, ids, labels: ids.maskedFill(rand(ids.shape).lt(0.15), -100) };
}

const plainLoss = (model, ids, labels) =>
  crossEntropyLoss(model.forward(ids).slice(null, [0, -1]), labels.slice(null, [1]));
const trained = (model) => model.parameters().filter((parameter) => parameter.requiresGrad);

function assertSame(model, loss, expected, tolerance = 1e-4) {
  assertNear(loss, expected, tolerance);
  const [found, wanted] = [loss, expected].map((value) => grad(value.mul(3), trained(model)));
  for (const [i, gradient] of found.entries()) {
    const error = gradient.sub(wanted[i]).abs().max().item() / wanted[i].abs().max().item();
    assert.ok(error <= tolerance, `gradient ${i} is off by ${error}`);
  }
}

function adaptHead(model) {
  for (const weight of new LoRA(model, { rank: 2, targets: ['lm_head', 'q_proj'] }).parameters()) {
    noGrad(() => weight.copy_(rand(weight.shape).sub(0.5)));
  }
}

const CAPPED = { finalLogitSoftcapping: 1.5, numKeyValueHeads: 1, headDim: 4, tieWordEmbeddings: false };

for (const [name, modelType, config, prepare] of [
  ['an output layer of its own', 'llama', {}],
  ['a tied output layer', 'llama', { tieWordEmbeddings: true }],
  ['a frozen output layer', 'llama', {}, (model) => model.lmHead.freeze()],
  ['a frozen backbone', 'llama', {}, (model) => model.baseModel.freeze()],
  ['capped logits', 'gemma3_text', CAPPED],
  ['capped logits from an adapted layer', 'gemma3_text', CAPPED, adaptHead],
]) {
  describe(`with ${name}`, () => {
    const ready = (more) => {
      const given = setUp(modelType, { ...config, ...more });
      prepare?.(given.model);
      return given;
    };

    test('it has the same value and gradients', () => {
      const { model, ids, labels } = ready();
      assertSame(model, model.loss(ids, labels), plainLoss(model, ids, labels));
    });

    test('it has the same second derivatives', () => {
      const { model, ids, labels } = ready({ vocabSize: 50 });
      const squaredGradient = (loss) =>
        grad(loss, trained(model), { createGraph: true }).reduce((sum, g) => g.square().sum().add(sum), 0);
      assertSame(model, squaredGradient(model.loss(ids, labels)), squaredGradient(plainLoss(model, ids, labels)));
    });

    test('it holds under autocast and checkpoint', () => {
      const { model, ids, labels } = ready({ vocabSize: 50 });
      for (const dtype of ['bfloat16', 'float16']) {
        const [found, wanted] = autocast(dtype, () => [model.loss(ids, labels), plainLoss(model, ids, labels)]);
        assert.equal(found.dtype, 'float32');
        assertSame(model, found, wanted, dtype === 'float16' ? 0.01 : 0.06);
      }
      assertSame(
        model,
        checkpoint(() => model.loss(ids, labels)),
        plainLoss(model, ids, labels),
      );
    });

    test('a compiled step trains alike, whichever labels are ignored', () => {
      const [eager, compiled] = [(step) => step, compile].map((wrap) => {
        const { model, ids } = ready({ vocabSize: 50 });
        const optimizer = new SGD(trained(model), 0.1);
        const step = wrap((labels) => {
          optimizer.zeroGrad();
          const loss = model.loss(ids, labels);
          loss.backward();
          optimizer.step();
          return loss;
        });
        return [2, 3, 5, 7, 11].map((n) => step(ids.maskedFill(ids.remainder(n).eq(0), -100)).item());
      });
      assertNear(compiled, eager, 1e-4);
    });
  });
}

test('a masked language model, whose last layer has a bias, uses it too', () => {
  manualSeed(0);
  const model = AutoModelForMaskedLM.fromConfig('bert', { ...SMALL, vocabSize: VOCAB }).eval();
  const ids = randint(0, VOCAB, [2, 90]);
  const [found, wanted] = [model.loss(ids, ids), crossEntropyLoss(model.forward(ids), ids)];
  const { bias } = model.head['cls.predictions'].layers.decoder;
  assertNear(found, wanted);
  assertNear(grad(found, bias)[0], grad(wanted, bias)[0], 1e-7);
});

test('with every label ignored, the loss is NaN and the gradients are zero, as in PyTorch', () => {
  const { model, ids } = setUp('llama', { vocabSize: 50 });
  const loss = model.loss(ids, full(ids.shape, -100, { dtype: 'int64' }));
  assert.ok(Number.isNaN(loss.item()));
  assert.ok(grad(loss, trained(model)).every((gradient) => gradient.eq(0).all().item()));
});

test('it names a label that is out of range, or of the wrong shape', () => {
  const { model } = setUp('llama', { vocabSize: 50 });
  assert.throws(() => model.loss([[1, 2]], [[1, 50]]).item(), /labels must be from 0 to 49 for 50 classes, got 50/);
  assert.throws(() => model.loss([[1, 2]], [[1, -1]]).item(), /labels must be from 0 to 49 for 50 classes, got -1/);
  assert.throws(
    () => model.loss([[1, 2]], [[1]]),
    /LlamaForCausalLM.loss: labels must have shape \[1, 2\], got \[1, 1\]/,
  );
});

test('a training step takes less than half the memory of its logits', () => {
  const { stdout: share } = runWithWeft(`
    const { memoryStats, randint } = weft;
    const { Llama } = require('@weft-ml/framework/models');
    const [model, ids] = [new Llama({ ...${JSON.stringify(SMALL)}, vocabSize: ${VOCAB} }), randint(0, ${VOCAB}, [4, 256])];
    model.loss(ids, ids).backward();
    console.log(memoryStats().peakBytes / (4 * ids.size * ${VOCAB}));
  `);
  assert.ok(Number.parseFloat(share) < 0.5, `it took ${share} times as much`);
});

test('a block keeps neither its norms’ results nor its gated features for backward', () => {
  const [width, inner, tokens] = [64, 256, 512];
  const { model } = setUp('llama', { vocabSize: 50, hiddenSize: width, intermediateSize: inner });
  const ids = randint(0, 50, [2, tokens / 2]);
  const before = memoryStats().liveBytes;
  const loss = scope(() => model.loss(ids, ids));
  const floatsPerToken = (memoryStats().liveBytes - before) / 4 / tokens;
  // The inputs of three norms, attention's three inputs and its output, the loss's input and its gradient; two for the gate.
  assert.ok(floatsPerToken < 10.5 * width + 2 * inner, `it kept ${floatsPerToken}`);
  loss.backward();
});
