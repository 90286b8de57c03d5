// Random programs must leave the same results, state, gradients and random stream, compiled or not.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import * as ml from '@weft-ml/framework';
import { offered } from '../helpers/compare.mjs';

const PROGRAMS = Number(process.env.WEFT_TEST_PROGRAMS ?? 150);

function chooser(seed) {
  let state = Math.imul(seed + 1, 0x9e3779b1) | 1;
  const below = (n) => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return (state >>> 0) % n;
  };
  return { below, pick: (items) => items[below(items.length)] };
}

const fits = (a, b) => b.dims <= a.dims && b.shape.every((n, i) => n === 1 || n === a.shape[a.dims - b.dims + i]);

/** Each takes a tensor, a source of choices, and a way to pick another tensor that passes a test. */
const STEPS = [
  (x, { pick }) => x[pick(['neg', 'abs', 'tanh', 'relu', 'sigmoid', 'sin', 'gelu', 'clone', 'contiguous'])](),
  (x, { pick }) => x[pick(['add', 'mul', 'sub'])](pick([2, -0.5, 0])),
  (x, { pick }, other) => x[pick(['add', 'add', 'mul', 'sub', 'maximum'])](other((y) => fits(x, y))),
  (x, { pick }, other) => other((y) => fits(x, y))[pick(['add', 'mul'])](x),
  (x, _, other) =>
    ml.where(
      x.gt(0.123),
      x,
      other((y) => fits(x, y)),
    ),
  (x, { pick }) =>
    x
      .to(pick(offered(['float64', 'bool', 'bfloat16', 'int32'])))
      .mul(1)
      .to('float32'),
  (x, { below }) => x.transpose(below(x.dims), below(x.dims)),
  (x, { below }) => x.narrow(below(x.dims), below(2), 1 + below(2)),
  (x, { below }) => x.select(below(x.dims), 0),
  (x) => x.slice([0, x.shape[0], 2]),
  (x, { pick }) => x.reshape(pick([[-1], [-1, 2], [2, -1], [1, -1]])),
  (x) => x.unsqueeze(0).expand(2, ...x.shape),
  (x, { below }) => x.flip(below(x.dims)),
  (x) => x.detach(),
  (x, { pick, below }) => x[pick(['sum', 'mean'])](below(x.dims), below(2) === 0),
  (x) => x.mean(),
  (x, { below }) => x.cumsum(below(x.dims)),
  (x, { below }) => x.softmax(below(x.dims)),
  (x, { below }, other) => ml.cat([x, other((y) => String(y.shape) === String(x.shape))], below(x.dims)),
  (x, _, other) => x.matmul(other((y) => y.dims === 2 && y.shape[0] === x.shape.at(-1))),
  (x, _, other) => {
    const product = x.matmul(other((y) => y.dims === 2 && y.shape[0] === x.shape.at(-1)));
    return product.add(other((y) => fits(product, y)));
  },
  (x) => x.indexSelect(0, [0, x.shape[0] - 1, 0]),
  (x) => x.add(ml.tensor([0.25]).mul_(2)),
  (x) => x.add(ml.arange(x.size).reshape(x.shape).mul(0.01)),
  (x) => ml.dropout(x, 0.3),
  (x) => x.add(ml.randn(x.shape)),
  (x, { pick }, other) => x[pick(['add_', 'sub_', 'copy_'])](other((y) => fits(x, y))),
  (x, _, other) => ml.noGrad(() => x.add_(other((y) => fits(x, y)).tanh())),
  (x, _, other) => {
    const weight = other((y) => y.dims === 2 && String(y.shape) === String([x.shape.at(-1), x.shape.at(-1)]));
    return ml.noGrad(() =>
      x.add_(
        other((y) => String(y.shape) === String(x.shape))
          .tanh()
          .matmul(weight),
      ),
    );
  },
  (x) => x.mul_(0.5),
  (x) => x.clamp_(-1, 1),
  (x, { below }) => x.set([0], below(3)),
  (x) => x.uniform_(-1, 1),
];

/** The same program each time that it is called on the same shapes. A step that does not suit them is left out. */
function program(seed, { weights, state, optimizer }) {
  const trains = seed % 3 !== 0;
  return (a, b) => {
    const choose = chooser(seed);
    const values = [a, b, ...state, ...(trains ? weights.map((weight) => weight.mul(1)) : [])];
    const other = (suits) => choose.pick(values.filter(suits));
    if (seed % 2 === 0) optimizer.zeroGrad();
    for (let n = 4 + choose.below(30); n > 0; n--) {
      const x = choose.pick(choose.below(3) === 0 ? values : values.slice(-3));
      try {
        // A write with a gradient would take an outside tensor's place, which compile refuses.
        const isOutside = values.slice(0, 4).includes(x);
        const run = () => choose.pick(STEPS)(x, choose, other);
        const result = isOutside ? ml.noGrad(run) : run();
        if (result.size <= 256) values.push(result);
      } catch (error) {
        assert.doesNotMatch(error.message, /compile\(\)|internal error/);
      }
    }
    const usable = values.filter((value) => {
      try {
        return value.detach();
      } catch {
        return false;
      }
    });
    const terms = usable.filter((value) => value.requiresGrad).slice(-3);
    try {
      terms.reduce((total, term) => total.add(term.tanh().mean()), ml.zeros([])).backward();
      if (seed % 5 > 0) optimizer.step();
    } catch (error) {
      assert.match(error.message, /requires a gradient|modified in place/);
    }
    return [usable.at(-1), choose.pick(usable), choose.pick(usable)];
  };
}

/** Arguments that are fresh, strided, slices of one table at moving offsets, the same tensor, or the function's state. */
function argumentsFor(kind, rows, call, { table, state }) {
  const fresh = () => ml.randn([rows, 4]);
  const slice = (start) => table.narrow(0, start, rows);
  const same = fresh();
  return [
    () => [fresh(), fresh()],
    () => [ml.randn([4, rows]).transpose(), ml.randn([4])],
    () => [slice(call % 5), fresh()],
    () => [slice(call % 5), slice((call % 5) + 1)],
    () => [same, same],
    () => [state[0], fresh()],
  ][kind]();
}

function history(seed, wrap) {
  ml.manualSeed(seed);
  const weights = [[4, 4], [4]].map((shape) => new ml.Parameter(ml.randn(shape)));
  const world = { weights, state: [ml.randn([4, 4]), ml.randn([4])], table: ml.randn([12, 4]) };
  world.optimizer = new ml.SGD(weights, { lr: 0.05, momentum: 0.5 });
  const [body, seen, choose] = [program(seed, world), [], chooser(seed + 1e6)];
  let runs = 0;
  const step = wrap((a, b) => (runs++, body(a, b)));
  const ways = [0, 1].map(() => [choose.below(6), 2 + choose.below(3)]);
  for (let call = 0; call < 14; call++) {
    const args = argumentsFor(...ways[call < 6 || call === 12 ? 0 : 1], call, world);
    world.optimizer.lr *= 0.9;
    // Results and gradients are read only at the end, so a later call must not have written over them.
    const kept = [...step(...args), ...weights.map((weight) => weight.grad)];
    seen.push(...kept, ...[...args, ...world.state, ...weights].map((tensor) => tensor.detach().clone()));
    if (call % 3 === 2) world.optimizer.zeroGrad();
  }
  seen.push(world.table, ml.getRngState().narrow(0, 1, 1));
  return { seen, runs };
}

test('compiled and eager agree on random programs', () => {
  let replays = 0;
  for (let seed = 0; seed < PROGRAMS; seed++) {
    const [eager, compiled] = [history(seed, (fn) => fn), history(seed, ml.compile)];
    replays += eager.runs - compiled.runs;
    eager.seen.forEach((expected, i) => {
      const [actual, where] = [compiled.seen[i], `program ${seed}, tensor ${i}`];
      const facts = (tensor) => tensor && [tensor.shape, tensor.dtype, tensor.requiresGrad];
      assert.deepEqual(facts(actual), facts(expected), where);
      const found = actual?.toFloat32();
      // Fusion may change the order of a sum.
      expected?.toFloat32().forEach((value, j) => {
        const isClose = Object.is(found[j], value) || Math.abs(found[j] - value) <= 2e-4 * (1 + Math.abs(value));
        assert.ok(isClose, `${where}[${j}] is ${found[j]}, expected ${value}`);
      });
    });
  }
  assert.ok(replays > 4 * PROGRAMS, `only ${replays} calls were replayed`);
});
