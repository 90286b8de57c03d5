// Programs that embed Weft. Each needs a process of its own, and exits with 0 if all is well.
const assert = require('node:assert/strict');
const { once } = require('node:events');
const { readFileSync } = require('node:fs');
const { createRequire } = require('node:module');
const { dirname } = require('node:path');
const { constants, PerformanceObserver } = require('node:perf_hooks');
const { setTimeout } = require('node:timers/promises');
const vm = require('node:vm');
const { Worker } = require('node:worker_threads');

const ENTRY = require.resolve('@weft-ml/framework');
const MIB = 2 ** 20;

/** Loads a new copy, as a dev server's reload does. */
function reload() {
  const weft = require(ENTRY);
  for (const path of Object.keys(require.cache)) delete require.cache[path];
  module.children.length = 0;
  return weft;
}

/** Loads a copy into a `vm` context, as Jest does. */
function loadInto(context, path, modules = new Map()) {
  if (!modules.has(path)) {
    const [loaded, outside] = [{ exports: {} }, createRequire(path)];
    modules.set(path, loaded);
    const inside = (name) => (name.startsWith('.') ? loadInto(context, outside.resolve(name), modules) : outside(name));
    const names = ['module', 'exports', 'require', '__filename', '__dirname'];
    const run = vm.compileFunction(readFileSync(path, 'utf8'), names, { parsingContext: context });
    run(loaded, loaded.exports, inside, path, dirname(path));
  }
  return modules.get(path).exports;
}

const programs = {
  async 'workers in turn'() {
    const program = `const ml = require(${JSON.stringify(ENTRY)}); ml.ones([256, 256]).matmul(ml.ones([256, 256]))`;
    for (let n = 0; n < 3; n++) assert.deepEqual(await once(new Worker(program, { eval: true }), 'exit'), [0]);
  },

  'copies keep their own tensors and settings'() {
    const first = reload();
    const seven = first.tensor(7, { requiresGrad: true });
    first.manualSeed(1);
    const drawn = first.rand([2]).toArray();
    first.manualSeed(1);
    const second = reload();
    assert.equal(second.tensor(42).neg().item(), -42);
    second.rand([2]);
    assert.equal(seven.item(), 7);
    assert.deepEqual(first.rand([2]).toArray(), drawn);
    assert.equal(second.noGrad(() => seven.mul(2)).requiresGrad, true);
    assert.throws(() => second.tensor(1).add(seven), /^Error: add: .*another loaded copy of Weft/);
    assert.throws(() => second.compile((x) => x.add(seven.neg().item()))(second.tensor(1)), /another loaded copy/);
    assert.equal(seven.add(1).item(), 8);
  },

  'copies call their own callbacks and back ends'() {
    const copies = [2, 3].map((factor) => {
      const ml = reload();
      const device = ml.registerBackend('mine', {
        allocate: (bytes) => new Uint8Array(bytes),
        free: () => {},
        read: (buffer, offset, length) => buffer.subarray(offset, offset + length),
        write: (buffer, offset, bytes) => buffer.set(bytes, offset),
        kernels: {},
      });
      const x = ml.tensor(1, { requiresGrad: true, device });
      return { x, y: ml.customOp({ forward: (x) => x.neg(), backward: (g) => g.mul(factor) })(x) };
    });
    for (const { y } of copies) y.backward();
    assert.deepEqual([copies[0].x.grad.item(), copies[1].x.grad.item()], [2, 3]);
  },

  'dropped copies give their memory back'() {
    const loadWithModel = () => {
      const ml = reload();
      ml.Tensor.heldByThisCopy = ml.ones([4 * MIB]);
    };
    for (let n = 0; n < 12; n++) loadWithModel();
    const { liveBytes } = reload().memoryStats();
    assert.ok(liveBytes < 6 * 16 * MIB, `${liveBytes / MIB} MiB`);
  },

  'a copy in another realm throws errors of that realm'() {
    const context = vm.createContext({ process, Buffer, URL, TextDecoder, TextEncoder, performance });
    const [ml, RealmError] = [loadInto(context, ENTRY), vm.runInContext('Error', context)];
    assert.throws(() => ml.ones([2]).add(ml.ones([3])), RealmError);
    assert.throws(() => ml.setDefaultDevice('nowhere'), RealmError);
    const mine = new RangeError('mine');
    const failing = ml.customOp({ forward: (x) => x.neg(), backward: () => assert.fail(mine) });
    assert.throws(() => failing(ml.tensor(1, { requiresGrad: true })).backward(), RangeError);
  },

  async 'an idle program is paused only for much memory'() {
    const ml = reload();
    let forced = 0;
    const isForcedMajor = ({ detail: { kind, flags } }) =>
      kind === constants.NODE_PERFORMANCE_GC_MAJOR && flags & constants.NODE_PERFORMANCE_GC_FLAGS_FORCED;
    const observer = new PerformanceObserver((list) => (forced += list.getEntries().filter(isForcedMajor).length));
    observer.observe({ entryTypes: ['gc'] });
    ml.ones([2]).add(1);
    await setTimeout(4500);
    assert.equal(forced, 0);
    globalThis.model = ml.ones([16 * MIB]);
    for (let n = 0; n < 10_000; n++) ml.ones([1]);
    await setTimeout(100);
    [globalThis.model, forced] = [undefined, 0];
    for (let waited = 0; forced === 0 && waited < 20_000; waited += 100) await setTimeout(100);
    assert.equal(forced, 1);
  },
};

programs[process.argv[2]]();
