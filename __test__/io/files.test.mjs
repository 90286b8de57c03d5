import assert from 'node:assert/strict';
import { execFileSync, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import { dirname, join } from 'node:path';
import { test } from 'node:test';
import { pathToFileURL } from 'node:url';
import { Worker } from 'node:worker_threads';
import fc from 'fast-check';
import { arange, load, loadMetadata, loadNpy, loadNpz, ones, save, saveNpy, tensor, zeros } from '@weft-ml/framework';
import { fixture, LFS_POINTER, naming, scratchFile, scratchFolder } from '../helpers/files.mjs';

const DTYPES = ['bool', 'uint8', 'int32', 'int64', 'float16', 'bfloat16', 'float32', 'float64'];
const onPosix = process.platform !== 'win32';
const flat = (t) => Array.from(t.toTypedArray(), Number);
const contents = (t) => ({ dtype: t.dtype, shape: t.shape, values: flat(t) });

/** What scripts/fixtures/files.py stores for each kind of NumPy type. */
function fixtureValues(kind) {
  const value = { b: (i) => Number(i % 3 === 0), u: (i) => i * 11, i: (i) => i * 11 - 128, f: (i) => i / 4 - 2 }[kind];
  return Array.from({ length: 24 }, (_, i) => value(i));
}

function safetensors(header, data = Buffer.alloc(0)) {
  const text = Buffer.from(JSON.stringify(header));
  return Buffer.concat([Buffer.from(BigUint64Array.of(BigInt(text.length)).buffer), text, data]);
}

function npy(dict, data = Buffer.alloc(0)) {
  const length = Buffer.from(Uint16Array.of(dict.length).buffer);
  return Buffer.concat([Buffer.from('\x93NUMPY\x01\x00', 'latin1'), length, Buffer.from(dict), data]);
}

/** Tensors of every dtype, of no dims or no elements too, as permuted and flipped views. */
const anyTensor = (dtypes) =>
  fc
    .tuple(fc.constantFrom(...dtypes), fc.array(fc.nat(4), { maxLength: 4 }), fc.boolean())
    .map(([dtype, shape, view]) => {
      const size = shape.reduce((a, b) => a * b, 1);
      const whole = arange(size).remainder(101).to(dtype).reshape(shape);
      return view && shape.length > 1 && shape[0] > 0 ? whole.narrow(0, 1, shape[0] - 1).transpose(0, -1) : whole;
    });

test('save and load keep any names, tensors and metadata', () => {
  const path = scratchFile('any.safetensors');
  const name = fc.oneof(fc.string({ unit: 'binary' }), fc.constantFrom('__proto__', 'constructor', '0'));
  const record = (value) => fc.array(fc.tuple(name, value), { maxLength: 4 }).map(Object.fromEntries);
  const described = (tensors) => new Map(Object.entries(tensors).map(([key, t]) => [key, contents(t)]));
  const property = fc.property(record(anyTensor(DTYPES)), record(name), (tensors, metadata) => {
    save(path, tensors, metadata);
    assert.deepEqual(described(load(path)), described(tensors));
    assert.deepEqual(loadMetadata(path), metadata);
  });
  fc.assert(property, { seed: 1, numRuns: 60 });
});

test('saveNpy and loadNpy keep any tensor', () => {
  const path = scratchFile('any.npy');
  const property = fc.property(anyTensor(DTYPES.filter((dtype) => dtype !== 'bfloat16')), (original) => {
    saveNpy(path, original);
    assert.deepEqual(contents(loadNpy(path)), contents(original));
  });
  fc.assert(property, { seed: 1, numRuns: 60 });
  assert.throws(() => saveNpy(path, ones([1], { dtype: 'bfloat16' })), /saveNpy: .*no bfloat16/);
});

test('large, shared and broadcast tensors come back whole and apart', () => {
  const path = pathToFileURL(scratchFile('large.safetensors'));
  const large = arange(600_001).to('float32');
  save(path, { large, tied: large, tail: large.narrow(0, 7, 599_000), wide: tensor([[1], [2]]).expand(2, 3) });
  const loaded = load(path, { dtype: 'float64' });
  loaded.tied.zero_();
  assert.deepEqual(loaded.large.toFloat32(), large.toFloat32());
  assert.deepEqual(loaded.tail.toFloat32(), large.toFloat32().subarray(7, 599_007));
  assert.deepEqual(flat(loaded.wide), [1, 1, 1, 2, 2, 2]);
});

test("Python's files load, with the dtypes that we lack widened exactly", () => {
  const widened = { int8: 'int32', int16: 'int32', uint16: 'int32', uint32: 'int64', uint64: 'int64' };
  const tensors = Object.entries(load(fixture('files/dtypes.safetensors')));
  assert.equal(tensors.length, 13);
  for (const [name, t] of tensors) {
    const values = fixtureValues(name.includes('float') ? 'f' : name[0]);
    assert.deepEqual(contents(t), { dtype: widened[name] ?? name, shape: [2, 3, 4], values });
  }
  const float8 = load(fixture('files/float8.safetensors'));
  for (const [name, values] of Object.entries(JSON.parse(fs.readFileSync(fixture('files/float8.json'))))) {
    assert.deepEqual(flat(float8[name]), values.map(Number));
  }
});

test('the dtype option casts floats and nothing else', () => {
  const { float64, bfloat16, int64, bool } = load(fixture('files/dtypes.safetensors'), { dtype: 'float16' });
  assert.deepEqual([float64.dtype, bfloat16.dtype, int64.dtype, bool.dtype], ['float16', 'float16', 'int64', 'bool']);
  assert.deepEqual(flat(bfloat16), fixtureValues('f'));
  assert.throws(() => load(fixture('files/dtypes.safetensors'), { dtype: 'int32' }), /load: dtype must be .*float/);
});

test("NumPy's files load in every byte order and layout", () => {
  const arrays = Object.entries(loadNpz(fixture('files/compressed.npz')));
  assert.equal(arrays.length, 48);
  for (const [name, t] of arrays) assert.deepEqual([t.shape, flat(t)], [[2, 3, 4], fixtureValues(name[0])], name);
  for (const name of ['fortran-big', 'version3']) {
    assert.deepEqual(flat(loadNpy(fixture(`files/${name}.npy`))), fixtureValues('f'));
  }
  const stored = loadNpz(fixture('files/stored.npz'));
  assert.deepEqual(Object.keys(stored), ['scalar', 'empty', '__proto__']);
  assert.deepEqual([stored.scalar.item(), stored.empty.shape], [1.5, [0, 3]]);
  const python2 = npy("{'descr': '|u1', 'fortran_order': False, 'shape': (1L, 2L), }\n", Buffer.of(4, 5));
  assert.deepEqual(loadNpy(scratchFile('old.npy', python2)).toArray(), [[4, 5]]);
});

test('entries of an .npz that no tensor can hold are left out, each with a warning', (t) => {
  const { mock } = t.mock.method(process, 'emitWarning', () => {});
  const { x, y, ...rest } = loadNpz(fixture('files/mixed.npz'));
  assert.deepEqual([flat(x), y.item(), rest], [[0, 1, 2], 1.5, {}]);
  const named = mock.calls.map((call) => /left out '(.*?)'/.exec(call.arguments[0])[1]);
  assert.deepEqual(named, ['names', 'objects', 'dates', 'records', 'README.txt']);
  assert.throws(() => loadNpz(fixture('files/text.npz')), /none of its entries .* 'names': it holds text/);
});

test('a file that is cut while it loads gives an error or its whole values', async () => {
  const large = ones([2e7]);
  for (const [reader, write] of [
    [(path) => load(path).large, (path) => save(path, { large })],
    [loadNpy, (path) => saveNpy(path, large)],
  ]) {
    const path = scratchFile('large');
    write(path);
    const gate = new Int32Array(new SharedArrayBuffer(4));
    const program = `const { workerData: { gate, path } } = require('node:worker_threads');
      Atomics.wait(gate, 0, 0); Atomics.wait(gate, 0, 1, 5); require('node:fs').truncateSync(path, 1000)`;
    const worker = new Worker(program, { eval: true, workerData: { gate, path } });
    await once(worker, 'online');
    Atomics.store(gate, 0, 1);
    Atomics.notify(gate, 0);
    try {
      assert.equal(reader(path).min().item(), 1);
    } catch (error) {
      assert.ok(naming(path, /truncated/)(error), error);
    }
    await once(worker, 'exit');
  }
});

test('save removes the drafts that killed writers left, empty ones too', () => {
  const folder = dirname(scratchFile('.a.weft-draft', ''));
  fs.writeFileSync(join(folder, '.b.weft-draft'), 'half');
  save(join(folder, 'x'), {});
  assert.deepEqual(fs.readdirSync(folder), ['x']);
});

test('a sharded model loads through its index or its folder, and must agree with the index', () => {
  const folder = scratchFolder();
  const [first, second] = [1, 2].map((n) => `model-0000${n}-of-00002.safetensors`);
  const index = join(folder, 'model.safetensors.index.json');
  const writeIndex = (map) => fs.writeFileSync(index, `\uFEFF${JSON.stringify({ weight_map: map })}`);
  save(join(folder, first), { a: tensor([1]) }, { format: 'pt' });
  save(join(folder, second), { b: tensor([2]) });
  assert.throws(() => load(folder), /shards, but not their/);
  writeIndex({ a: first, b: second });
  for (const path of [folder, index]) assert.deepEqual(Object.values(load(path)).map(flat), [[1], [2]]);
  assert.deepEqual(loadMetadata(folder), { format: 'pt' });
  writeIndex({ a: first, b: first });
  assert.throws(() => load(folder), naming(first, /lacks 'b'/));
  writeIndex({ a: `../${first}` });
  assert.throws(() => load(folder), /inside the index's folder/);
  assert.throws(() => load(scratchFolder()), /holds no .safetensors file/);
});

test('a file that is not what it should be is refused by name and cause', () => {
  const one = (dtype, shape, end) => ({ x: { dtype, shape, data_offsets: [0, end] } });
  const floats = (shape) => `{'descr': '<f4', 'fortran_order': False, 'shape': ${shape}}`;
  const read = (name) => fs.readFileSync(fixture(`files/${name}`));
  const cases = [
    [load, safetensors(one('F32', [2 ** 40], 2 ** 42)), /truncated: its header claims 4398046511104 bytes/],
    [load, safetensors(one('F32', [2], 4), Buffer.alloc(4)), /header is damaged/],
    [load, safetensors(one('F32', [1], 4), Buffer.alloc(5)), /damaged/],
    [load, safetensors(one('F32', [0, 2 ** 50, 2 ** 50], 0)), /too large/],
    [load, safetensors({ ...one('U8', [1], 1), y: one('U8', [1], 1).x }, Buffer.alloc(1)), /offset/],
    [load, safetensors(one('C64', [1], 8), Buffer.alloc(8)), /'x' has dtype C64/],
    [load, safetensors(one('U64', [1], 8), Buffer.alloc(8, 255)), /cannot hold 18446744073709551615/],
    [load, Buffer.from('\xff\xff\xff\xff\xff\xff\xff\xff{}', 'latin1'), /header claims/],
    [load, read('stored.npz'), /loadNpz/],
    [loadNpy, npy(floats('(1000000, 1000000)')), /truncated: shape/],
    [loadNpy, npy(floats('(-1,)')), /header is damaged/],
    [loadNpy, npy('['.repeat(9000)), /header is damaged/],
    [loadNpy, read('objects.npy'), /pickled/],
    [loadNpy, read('structured.npy'), /structured/],
    [loadNpy, read('complex.npy'), /<c8/],
    [loadNpz, read('version3.npy'), /loadNpy/],
    ...[load, loadMetadata, loadNpy, loadNpz].flatMap((reader) => [
      [reader, read('zipped.pt'), /pickle.*save_file/],
      [reader, read('legacy.bin'), /pickle.*save_file/],
      [reader, LFS_POINTER, /Git LFS pointer.*git lfs pull/],
      [reader, '<!DOCTYPE html><html></html>', /web page/],
      [reader, '', /empty/],
      [reader, undefined, /no such file|cannot find/i],
    ]),
  ];
  for (const [reader, content, cause] of cases) {
    const path = scratchFile('bad', content);
    assert.throws(() => reader(path), naming(`${reader.name}: ${path}`, cause));
  }
});

for (const [reader, name] of [
  [load, 'dtypes.safetensors'],
  [loadNpy, 'fortran-big.npy'],
  [loadNpz, 'stored.npz'],
  [loadNpz, 'compressed.npz'],
]) {
  const bytes = fs.readFileSync(fixture(`files/${name}`));
  const place = fc.nat(bytes.length - 1);

  test(`${name} is refused when cut anywhere`, () => {
    const path = scratchFile(name);
    const property = fc.property(place, (length) => {
      fs.writeFileSync(path, bytes.subarray(0, length));
      assert.throws(() => reader(path), naming(path, /truncated|empty/));
    });
    fc.assert(property, { seed: 2, numRuns: 150 });
  });

  test(`${name} with any byte changed loads or is refused by name`, () => {
    const path = scratchFile(name);
    const valuesOf = (arrays) => Object.values(arrays).map(flat);
    const original = reader === loadNpz && valuesOf(reader(fixture(`files/${name}`)));
    const property = fc.property(place, fc.nat(255), (at, byte) => {
      fs.writeFileSync(path, bytes.with(at, byte));
      let loaded;
      try {
        loaded = reader(path);
      } catch (error) {
        return error.message.includes(path);
      }
      // Only an archive has checksums, so only there must the values be the original ones.
      if (original) assert.deepEqual(valuesOf(loaded), original);
    });
    fc.assert(property, { seed: 3, numRuns: 200 });
  });
}

test('save refuses bad arguments and leaves the previous file whole', () => {
  const path = scratchFile('kept.safetensors');
  save(path, { x: tensor([1]) });
  const freed = zeros([1]);
  freed.free();
  assert.throws(() => save(path, { x: [1] }), /save: 'x' must be a tensor/);
  assert.throws(() => save(path, zeros([1])), /save: needs an object of tensors/);
  assert.throws(() => save(path, { x: zeros([1]) }, { step: 3 }), /'step' must be a string/);
  assert.throws(() => save(path, { '\ud800': zeros([1]) }), /Unicode/);
  assert.throws(() => save(path, { __metadata__: zeros([1]) }), /reserves/);
  assert.throws(() => save(path, { freed }), /freed/);
  assert.throws(() => save(dirname(path), {}), /got a folder/);
  assert.throws(() => save(join(dirname(path), 'absent', 'x'), {}), /absent does not exist/);
  assert.deepEqual(flat(load(path).x), [1]);
  assert.deepEqual(fs.readdirSync(dirname(path)), ['kept.safetensors']);
});

test('the same tensors and metadata give the same bytes', () => {
  const metadata = Object.fromEntries([...'abcdefgh'].map((key) => [key, key]));
  const [first, second] = [scratchFile('1'), scratchFile('2')];
  for (const path of [first, second]) save(path, { x: ones([3]) }, metadata);
  assert.deepEqual(fs.readFileSync(first), fs.readFileSync(second));
});

if (onPosix) {
  test('save writes through a symbolic link and keeps permissions', () => {
    const target = scratchFile('target');
    const link = join(dirname(target), 'link');
    fs.symlinkSync('target', link);
    save(link, { x: tensor([1]) });
    fs.chmodSync(target, 0o640);
    save(link, { x: tensor([2]) });
    assert.ok(fs.lstatSync(link).isSymbolicLink());
    assert.equal(fs.statSync(target).mode & 0o777, 0o640);
    fs.chmodSync(target, 0o444);
    assert.throws(() => save(link, { x: tensor([3]) }), /read-only/);
    assert.deepEqual(flat(load(target).x), [2]);
  });

  test('a write that runs out of room leaves the previous file whole', () => {
    const path = scratchFile('kept.safetensors');
    save(path, { x: tensor([1]) });
    const script = "const ml = require('@weft-ml/framework'); ml.save(process.argv[1], { x: ml.ones([1e6]) })";
    const limited = ['-c', 'ulimit -f 100; exec "$@"', 'sh', process.execPath, '-e', script, path];
    assert.match(spawnSync('sh', limited, { encoding: 'utf8' }).stderr, /save: .*too large/);
    assert.deepEqual(flat(load(path).x), [1]);
    assert.deepEqual(fs.readdirSync(dirname(path)), ['kept.safetensors']);
  });

  test('loading does not hold a large file in memory twice', () => {
    const [path, bytes] = [scratchFile('large.safetensors'), 128 << 20];
    fs.writeFileSync(path, safetensors({ x: { dtype: 'U8', shape: [bytes], data_offsets: [0, bytes] } }));
    fs.truncateSync(path, fs.statSync(path).size + bytes);
    const script = `const ml = require('@weft-ml/framework'), before = process.resourceUsage().maxRSS;
      ml.load(process.argv[1], { device: 'cpu' }); console.log(String(process.resourceUsage().maxRSS - before))`;
    const grewKiB = Number(execFileSync(process.execPath, ['-e', script, path], { encoding: 'utf8' }));
    assert.ok(grewKiB * 1024 < 1.3 * bytes, `grew by ${grewKiB} KiB`);
  });
}
