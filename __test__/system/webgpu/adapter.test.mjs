// What is particular to WebGPU. Run it with WEFT_DEVICE=webgpu.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import * as ml from '@weft-ml/framework';
import { assertRefuses } from '../../helpers/compare.mjs';
import { scratchFile } from '../../helpers/files.mjs';
import { runNode, runWithWeft } from '../../helpers/processes.mjs';

const doctor = runNode(['bin/weft.js', 'doctor'], { WEFT_DEVICE: 'webgpu' }).stdout;

test('doctor lists the adapters', () => assert.match(doctor, /^ok +Adapter 0 .*tensors up to \d+ MiB/m));

test('no op of a training step runs on the CPU', () => {
  const stepOn = (device) => {
    const [conv, block, head] = [new ml.Conv2d(1, 8, 3), new ml.TransformerBlock(8, 2), new ml.Linear(8, 5)];
    const parts = new ml.ModuleList([conv, block, head, new ml.BatchNorm2d(8), new ml.Embedding(5, 8)]).to(device);
    const optimizer = new ml.AdamW(parts.parameters());
    const [images, labels] = [ml.randn([2, 1, 8, 8], { device }), ml.randint(0, 5, [2, 9], { device })];
    return ml.profile(() => {
      const pixels = ml
        .maxPool2d(parts.at(3).forward(conv.forward(images)), 2)
        .flatten(2)
        .transpose(1, 2);
      const logits = head.forward(block.forward(ml.dropout(pixels.add(parts.at(4).forward(labels)), 0.1)));
      ml.crossEntropyLoss(logits, labels).add(logits.sort().values.cumsum(1).mean()).backward();
      ml.clipGradNorm(parts.parameters(), 1);
      optimizer.step();
    });
  };
  assert.equal(stepOn('webgpu').cpuKernels, 0);
  assert.ok(stepOn('cpu').cpuKernels > 50);
});

test(
  'with no adapter, asking for WebGPU is an error that can be caught',
  { skip: process.platform !== 'linux' },
  () => {
    const code = "try { weft.ones([1]).to('webgpu') } catch (error) { console.log(error.message) }";
    const none = { VK_DRIVER_FILES: '/nowhere.json', VK_ICD_FILENAMES: '/nowhere.json' };
    assert.match(runWithWeft('', { ...none, WEFT_DEVICE: 'webgpu' }).stderr, /WEFT_DEVICE: .*finds no adapter/);
    const { status, stdout } = runWithWeft(code, { ...none, WEFT_DEVICE: '' });
    assert.equal(status, 0);
    assert.match(stdout, /^to: .*webgpu/);
  },
);

test('a software adapter serves only when asked for', () => {
  const software = /Adapter (\d+) .*software/.exec(doctor)?.[1];
  const chosen = (device) =>
    runWithWeft('console.log(weft.defaultDevice().type)', {
      WEFT_DEVICE: device,
      WEFT_WEBGPU_ADAPTER: software ?? '',
      CUDA_VISIBLE_DEVICES: '',
    });
  assert.equal(chosen('webgpu').stdout, 'webgpu\n');
  assert.equal(chosen('').stdout, software === undefined ? 'webgpu\n' : 'cpu\n');
});

test('an adapter that is not there is an error that lists those that are', () => {
  const { stderr } = runWithWeft('', { WEFT_DEVICE: 'webgpu', WEFT_WEBGPU_ADAPTER: 'abacus' });
  assert.match(stderr, /WEFT_WEBGPU_ADAPTER must give .*\(0: .*got 'abacus'/);
});

test('a tensor too large for the adapter is refused by name and size, and smaller ones still work', () => {
  assertRefuses('zeros', () => ml.zeros([2 ** 30]), /WebGPU adapter .* at most \d+ bytes, got one of 4294967296/);
  assert.equal(ml.ones([5]).sum().item(), 5);
});

test('with no optional feature, int64 keeps all its bits and float64 is a clear error', () => {
  const code = `console.log(weft.tensor(BigInt64Array.of(2n ** 61n + 1n)).mul(3).floorDivide(2).toTypedArray()[0]);
    weft.ones([1], { dtype: 'float64' })`;
  const { stdout, stderr } = runWithWeft(code, { WEFT_DEVICE: 'webgpu', WEFT_WEBGPU_BASELINE: '1' });
  assert.equal(stdout, `${(3n * 2n ** 61n + 3n) / 2n}n\n`);
  assert.match(stderr, /ones: needs float64, which the WebGPU adapter .* lacks/);
});

test('with no float64, a file of it still loads as float32, and a tensor can leave as float64', () => {
  const path = scratchFile('wide.npy');
  ml.saveNpy(path, ml.tensor([0.5, 3], { dtype: 'float64', device: 'cpu' }));
  const code = `const x = weft.loadNpy(${JSON.stringify(path)}, { dtype: 'float32' }).mul(2);
    console.log(x.device.type, x.to({ device: 'cpu', dtype: 'float64' }).toTypedArray())`;
  const { stdout } = runWithWeft(code, { WEFT_DEVICE: 'webgpu', WEFT_WEBGPU_BASELINE: '1' });
  assert.equal(stdout, 'webgpu Float64Array(2) [ 1, 6 ]\n');
});

test('past the memory budget, dead tensors make room and live ones are an error', () => {
  const code = `const piece = (mib) => weft.zeros([mib * 2 ** 18]);
    for (let mib = 8; mib < 20; mib++) piece(mib);
    const kept = [];
    try { while (kept.length < 9) kept.push(piece(8)); } catch (error) { console.log(kept.length, error.message); }
    kept.pop().free();
    console.log(piece(7).add_(1).narrow(0, 0, 2).toArray());`;
  const { stdout } = runWithWeft(code, { WEFT_DEVICE: 'webgpu', WEFT_WEBGPU_MEMORY_MIB: '36' });
  assert.match(stdout, /^4 zeros: out of memory on webgpu: needs 8388608 bytes.*\n\[ 1, 1 \]\n$/);
});

test('a memory budget that is no number is an error', () => {
  const { stderr } = runWithWeft('weft.ones([1])', { WEFT_DEVICE: 'webgpu', WEFT_WEBGPU_MEMORY_MIB: '4GB' });
  assert.match(stderr, /WEFT_WEBGPU_MEMORY_MIB must be a whole number of MiB above 0, got '4GB'/);
});
