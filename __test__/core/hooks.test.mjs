// Tensor.registerHook. The expected values are those of PyTorch's register_hook.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { compile, grad, memoryStats, ones, tensor } from '@weft-ml/framework';
import { assertClose, assertRefuses } from '../helpers/compare.mjs';

const leaf = (data) => tensor(data, { requiresGrad: true });

test('a hook sees the whole gradient once, and what it returns flows on', () => {
  const [x, seen] = [leaf([1, 2]), []];
  const y = x.mul(3);
  y.registerHook((g) => void seen.push(g.toArray()));
  y.registerHook((g) => g.mul(10));
  y.registerHook((g) => g.add(1));
  y.square().add(y).sum().backward();
  assert.deepEqual(seen, [[7, 13]]);
  assertClose(x.grad, [213, 393]);
});

test("a leaf's hook runs before accumulation in every pass, until it is removed", () => {
  const x = leaf([1]);
  const handle = x.registerHook((g) => g.neg());
  for (let pass = 0; pass < 2; pass++) x.mul(2).backward();
  assertClose(x.grad, [-4]);
  assertClose(grad(x.mul(2), [x])[0], [-2]);
  handle.remove();
  handle.remove();
  x.mul(2).backward();
  assertClose(x.grad, [-2]);
});

test('a hook that writes to its gradient changes that of no other tensor', () => {
  const [a, b] = [leaf([1]), leaf([1])];
  a.registerHook((g) => g.mul_(5));
  a.add(b).backward();
  assert.deepEqual([a.grad.item(), b.grad.item()], [5, 1]);
});

test('a compiled step follows the hooks as they come and go', () => {
  const w = leaf([1]);
  const step = compile((x) => grad(w.mul(x).sum(), [w])[0]);
  const run = () => Array.from({ length: 4 }, () => step(tensor([3])).item());
  assert.deepEqual(run(), [3, 3, 3, 3]);
  const handle = w.registerHook((g) => g.mul(2));
  assert.deepEqual(run(), [6, 6, 6, 6]);
  handle.remove();
  assert.deepEqual(run(), [3, 3, 3, 3]);
});

test('a hook that closes over its tensor lives as long as the graph, and no longer', () => {
  const x = leaf([2]);
  const forward = () => {
    const y = x.mul(3);
    y.registerHook((g) => g.mul(y.detach()));
    return y.sum();
  };
  const loss = forward();
  const before = memoryStats().tensors;
  for (let i = 0; i < 100; i++) forward();
  assert.ok(memoryStats().tensors < before + 10);
  loss.backward();
  assertClose(x.grad, [18]);
});

test('bad hooks are refused', () => {
  assertRefuses('registerHook', () => ones([1]).registerHook(() => {}), /gradient/);
  assertRefuses('registerHook', () => leaf([1]).registerHook('twice'), /function/);
  for (const returned of [ones([2]), 1]) {
    const x = leaf([1]);
    x.registerHook(() => returned);
    assertRefuses('backward', () => x.mul(2).backward(), /hook/);
  }
});
