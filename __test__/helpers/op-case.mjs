// Checks one call recorded by scripts/fixtures/ops.py, on the default device.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { gunzipSync } from 'node:zlib';
import * as weft from '@weft-ml/framework';
import { assertClose, assertRefuses, HAS_FLOAT64, offered, scaleOf, toleranceOf, valuesOf } from './compare.mjs';

export function readCases(path = new URL('../fixtures/ops.jsonl.gz', import.meta.url)) {
  return gunzipSync(readFileSync(path))
    .toString()
    .split('\n')
    .map((line) => JSON.parse(line));
}

/** The ways to run a case: each float dtype that it stands for, contiguous and strided. */
export function variantsOf(recorded) {
  const usesFloat = recorded.anyFloat && JSON.stringify(recorded.args).includes('"dtype":"float64"');
  const floats = usesFloat ? offered(['float32', 'float64']) : ['float64'];
  if (!HAS_FLOAT64 && !usesFloat && JSON.stringify(recorded).includes('float64')) return [];
  return floats.flatMap((float) => [false, true].map((strided) => ({ float, strided })));
}

const dtypeOf = (spec, { float }) => (spec.dtype === 'float64' ? float : spec.dtype);

function makeTensor(spec, variant) {
  const data = spec.dtype === 'int64' ? BigInt64Array.from(spec.data, BigInt) : Float64Array.from(spec.data, Number);
  const tensor = weft.tensor(data, { shape: spec.shape, dtype: dtypeOf(spec, variant) });
  if (!variant.strided) return tensor;
  // The same values with an offset and gaps, and with the dims in reverse order in memory.
  const reversed = spec.shape.map((_, dim) => spec.shape.length - 1 - dim);
  const turned = tensor.permute(reversed);
  return weft
    .stack([weft.onesLike(turned), turned], -1)
    .contiguous()
    .select(-1, 1)
    .permute(reversed)
    .detach();
}

function decode(value, variant, tensors) {
  if (value === null || typeof value !== 'object') return value ?? undefined;
  if (Array.isArray(value)) return value.map((item) => decode(item, variant, tensors));
  if ('literal' in value) return value.literal;
  if ('number' in value) return Number(value.number);
  if ('tensor' in value) {
    tensors.push(makeTensor(value.tensor, variant).setRequiresGrad(value.requiresGrad));
    return tensors.at(-1);
  }
  return Object.fromEntries(Object.entries(value.options).map(([key, item]) => [key, decode(item, variant, tensors)]));
}

/** The gradients of a weighted sum of the outputs, with the weights of scripts/fixtures/ops.py. */
function probeGradients(outputs, inputs, variant, { order, createGraph }) {
  const weights = outputs.map(({ shape, size, dtype }, nth) => {
    const data = Array.from({ length: size }, (_, i) => (((i * 7 + 3 * nth + 5 * order) % 16) - 7.5) / 8);
    return outputs[nth].requiresGrad && makeTensor({ shape, dtype, data }, variant);
  });
  const [roots, gradOutput] = [outputs.filter((output) => output.requiresGrad), weights.filter(Boolean)];
  const options = { gradOutput, createGraph, retainGraph: true, allowUnused: true };
  const found = roots.length > 0 ? leaving(gradOutput, () => weft.grad(roots, inputs, options)) : [];
  return inputs.map((input, i) => found[i] ?? weft.zerosLike(input));
}

/** Runs `work`, which must not change `tensors`. */
function leaving(tensors, work) {
  const before = tensors.map(valuesOf);
  const result = work();
  assert.deepEqual(tensors.map(valuesOf), before, 'an argument was changed');
  return result;
}

/** WGSL bounds the errors of `log`, `sin` and others in absolute terms, so near a zero they have few right digits. */
const HAS_RELATIVE_ERRORS = weft.defaultDevice().type !== 'webgpu';

/** Below this, a float64 that PyTorch summed is what rounding left of terms that cancel. */
const NOISE = 1e-12;

/** A sum's error follows the size of its terms. The largest result stands for that, unless all of them cancel to 0. */
function scaleOfSums(expected) {
  const largest = scaleOf(expected);
  return largest > NOISE ? largest : 1;
}

function checkGradients(outputs, inputs, variant, { gradients: [first, second], differentiable }) {
  const check = (name, gradients, expected) =>
    gradients.forEach((gradient, i) => {
      assert.deepEqual([gradient.dtype, gradient.shape], [inputs[i].dtype, inputs[i].shape], `${name} ${i}`);
      assertClose(
        gradient,
        expected[i],
        `${name} ${i}`,
        toleranceOf([...outputs, ...inputs]),
        scaleOfSums(expected[i]),
      );
    });
  if (first) check('gradient', probeGradients(outputs, inputs, variant, { order: 0, createGraph: false }), first);
  if (!second) return;
  // Recording a gradient takes another path through a fused op.
  const recorded = probeGradients(outputs, inputs, variant, { order: 0, createGraph: true });
  check('recorded gradient', recorded, first);
  check('second gradient', probeGradients(recorded, inputs, variant, { order: 1, createGraph: false }), second);
  // Even a constant gradient must be on the tape, where PyTorch's is.
  [recorded, probeGradients(recorded, inputs, variant, { order: 1, createGraph: true })].forEach((gradients, order) =>
    gradients.forEach(({ requiresGrad }, i) =>
      assert.ok(requiresGrad || !differentiable[order][i], `gradient ${i} of order ${order + 1} is off the tape`),
    ),
  );
}

function checkSharing(output, input, expected) {
  const before = valuesOf(output);
  weft.noGrad(() => input.detach().fill_(before[0] === 0 ? 1 : 0));
  const shared = valuesOf(output).some((value, i) => !Object.is(value, before[i]));
  assert.equal(shared, expected, expected ? 'the result is a copy, not a view' : 'the result is a view, not a copy');
}

/** Makes a case's arguments. `run` calls the op on them, or on others. */
export function prepare(recorded, form, variant) {
  const tensors = [];
  const args = decode(recorded.args, variant, tensors);
  const [name, owner] = form.split('.').reverse();
  const inPlace = name.endsWith('_') || name === 'set';
  if (inPlace && tensors.some((tensor) => tensor.requiresGrad)) args[0] = args[0].clone();
  const run = (given = args) =>
    owner === 'x' ? given[0][name](...given.slice(1)) : (owner ? weft[owner] : weft)[name](...given);
  return { name, args, tensors, inPlace, run };
}

const sumSigns = (vectors) => vectors.detach().sum(-2, true).sign();

/** An eigenvector's sign is arbitrary. These choose it as op_table_solvers.py does. */
const WITHOUT_SIGNS = {
  eigh: ({ eigenvalues, eigenvectors }) => [eigenvalues, eigenvectors.mul(sumSigns(eigenvectors))],
  svd: ({ U, S, Vh }) => [U.mul(sumSigns(U)), S, Vh.mul(sumSigns(U).transpose(-1, -2))],
};

export function checkCase(recorded, form, variant) {
  const { name, args, tensors, inPlace, run } = prepare(recorded, form, variant);
  if (recorded.outcome === 'error') return assertRefuses(name, run);

  const inputs = tensors.filter((tensor) => tensor.requiresGrad);
  const result = leaving(inputs, run);
  const outputs = result instanceof weft.Tensor ? [result] : (WITHOUT_SIGNS[name] ?? Object.values)(result);
  const describe = (dtype, shape) => `${dtype}[${shape}]`;
  assert.equal(
    outputs.map((output) => describe(output.dtype, output.shape)).join(' '),
    recorded.outputs.map((spec) => describe(dtypeOf(spec, variant), spec.shape)).join(' '),
  );
  outputs.forEach((output, i) => {
    assert.equal(output.device.toString(), weft.defaultDevice().toString());
    const { data } = recorded.outputs[i];
    const scale = recorded.elementwise && HAS_RELATIVE_ERRORS ? 0 : scaleOfSums(data);
    assertClose(output, data, `output ${i}`, toleranceOf([output, ...tensors]), scale);
  });
  checkGradients(outputs, inputs, variant, recorded);
  // Whether `reshape` or `contiguous` copies depends on strides, and only contiguous inputs were recorded.
  if ('sharesMemory' in recorded && !variant.strided && !inPlace)
    checkSharing(outputs[0], args[0], recorded.sharesMemory);
}

/** The call as one line, for a failure's message. */
export function describeCase(recorded, form, { float, strided }) {
  const text = (value) => {
    if (Array.isArray(value)) return `[${value.map(text).join(', ')}]`;
    if (value?.options)
      return `{ ${Object.entries(value.options)
        .map(([key, item]) => `${key}: ${text(item)}`)
        .join(', ')} }`;
    if (!value?.tensor) return JSON.stringify(value);
    return `${dtypeOf(value.tensor, { float })}[${value.tensor.shape}](${value.tensor.data.slice(0, 9)})`;
  };
  return `${form}(${recorded.args.map(text).join(', ')})${strided ? ', strided' : ''}`;
}
