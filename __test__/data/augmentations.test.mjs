import assert from 'node:assert/strict';
import { test } from 'node:test';
import * as ml from '@weft-ml/framework';
import { assertRefuses } from '../helpers/compare.mjs';
import { repeat } from '../helpers/compiled.mjs';
import { assertNear, pytorchCases, revive, valuesOf } from '../helpers/modules.mjs';

const { transforms, ones, zeros } = ml;
const { images, cases } = revive(pytorchCases('augmentations'));

for (const [name, args, options, results] of cases) {
  test(`${name} ${JSON.stringify([...args, options])} gives torchvision's pixels`, () => {
    const transform = transforms[name](...args, ...(Object.keys(options).length > 0 ? [options] : []));
    for (const [key, expected] of Object.entries(results)) {
      const found = transform(images[key]);
      assert.deepEqual([found.dtype, found.shape], [expected.dtype, expected.shape]);
      // torchvision truncates some bytes that Weft rounds.
      const error = found.float().sub(expected).abs().max().item();
      assert.ok(error <= (key === 'bytes' ? 1 : 1e-5), `${key} is out by ${error}`);
    }
  });
}

test('random transforms follow manualSeed, or the stream that they are given, and leave their input alone', () => {
  const all = transforms.compose(
    transforms.colorJitter({ brightness: 0.3, contrast: 0.3, saturation: 0.3, hue: 0.1 }),
    transforms.randomAffine(20, { translate: [0.2, 0.2], scale: [0.8, 1.2], shear: 5 }),
    transforms.randomApply([transforms.gaussianBlur(3), transforms.randomRotation(30)], 0.9),
    transforms.randomErasing({ p: 1, value: 'random' }),
  );
  const before = valuesOf(images.colour);
  const seeded = (seed, random) => (ml.manualSeed(seed), valuesOf(all(images.colour, random)));
  assert.deepEqual(seeded(1), seeded(1));
  assert.notDeepEqual(seeded(1), seeded(2));
  assert.deepEqual(...[1, 2].map((seed) => seeded(seed, () => 0.3)));
  assert.deepEqual(valuesOf(images.colour), before);
});

test('a shift is a share of the width and then of the height', () => {
  const moved = transforms.randomAffine(0, { translate: [0.5, 0.25] })(zeros([4, 6]).set([0, 0], 1), () => 0.99);
  assert.deepEqual(moved.nonzero().toArray(), [[1, 3]]);
});

test('randomErasing fills one rectangle of the size asked for', () => {
  const erase = transforms.randomErasing({ p: 1, scale: [0.08, 0.08], ratio: [2, 2], value: [2, 3] });
  const changed = erase(ones([2, 10, 10])).sub(1);
  assert.deepEqual([changed.sum([1, 2]).toArray(), changed.any([0, 2]).sum().item()], [[8, 16], 4]);
});

test("mixUp and cutMix give each label its image's share of the pixels", () => {
  ml.manualSeed(0);
  const labels = ml.arange(3);
  const batch = ml.eye(3).reshape(3, 3, 1, 1).expand(3, 3, 8, 10);
  for (const make of [transforms.mixUp, transforms.cutMix]) {
    const shares = repeat(20, () => {
      const [mixed, targets] = make({ numClasses: 3 })(batch, labels);
      assertNear(mixed.mean([2, 3]), targets);
      assert.equal(targets.get([0, 1]), 0);
      return targets.get([0, 0]);
    });
    assert.ok(new Set(shares).size > 8);
    assertRefuses(make.name, () => make()(batch, labels), /numClasses/);
    assertRefuses(make.name, () => make({ numClasses: 4 })(batch, ml.eye(3)), /\[3, 4\], got \[3, 3\]/);
  }
});

test('bad settings are refused where they are written', () => {
  assertRefuses('colorJitter', () => transforms.colorJitter({ hue: 0.6 }), /hue/);
  assertRefuses('colorJitter', () => transforms.colorJitter({ contrast: -1 }), /contrast/);
  assertRefuses('colorJitter', () => transforms.colorJitter()(ones([2, 4, 4])), /1 or 3/);
  assertRefuses('randomRotation', () => transforms.randomRotation(-5), /degrees/);
  assertRefuses('randomAffine', () => transforms.randomAffine(0, { translate: [4, 4] }), /shares/);
  assertRefuses('gaussianBlur', () => transforms.gaussianBlur(4), /odd/);
  assertRefuses('randomErasing', () => transforms.randomErasing({ value: 'noise' }), /value/);
});
