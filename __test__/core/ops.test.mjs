// Every op against PyTorch. The cases are rows of scripts/fixtures/op_table*.py.
import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { test } from 'node:test';
import * as weft from '@weft-ml/framework';
import { checkCase, describeCase, readCases, variantsOf } from '../helpers/op-case.mjs';

const cases = readCases();
/** Under an emulator, WEFT_TEST_EFFORT below 1 takes that share of each form's cases and variants. */
const sampled = (items) => items.slice(0, Math.ceil(items.length * Number(process.env.WEFT_TEST_EFFORT ?? 1)));

for (const form of new Set(cases.flatMap((recorded) => recorded.forms))) {
  test(`${form} gives PyTorch's results`, () => {
    const failures = [];
    for (const recorded of sampled(cases.filter(({ forms }) => forms.includes(form)))) {
      for (const variant of sampled(variantsOf(recorded))) {
        try {
          weft.scope(() => checkCase(recorded, form, variant));
        } catch (error) {
          failures.push(`${describeCase(recorded, form, variant)}\n    ${error.message}`);
          break;
        }
      }
    }
    assert.ok(failures.length === 0, failures.join('\n'));
  });
}

const LIB = new URL('../../lib/', import.meta.url);
const read = (file) => readFileSync(new URL(file, LIB), 'utf8');
const nativeOps = Array.from(read('core/generated.ts').matchAll(/^ {2}(\w+)\(/gm), (match) => match[1]);

/** Ops that are random or give no tensor, which a row cannot describe. Other files test them. */
const WITHOUT_ROW =
  `backward grad setRequiresGrad retainGrad setGradEnabled checkpoint customOp registerHook clipGradNorm
  manualSeed getRngState setRngState uniform uniform_ normal_ randint randperm bernoulli multinomial
  item get hotSwapDevice`.split(/\s+/);

test('every native op is called from TypeScript', () => {
  const source = readdirSync(LIB, { recursive: true })
    .filter((file) => file.endsWith('.ts'))
    .map(read)
    .join('\n');
  const called = new Set(Array.from(source.matchAll(/(?:\bops\s*\.|\bconstruct\(\w+, ')(\w+)/g), (match) => match[1]));
  assert.ok(nativeOps.includes('relu'));
  assert.deepEqual(
    nativeOps.filter((op) => !called.has(op)),
    [],
  );
});

test('every public op has a row in the op tables', () => {
  const tested = new Set(cases.flatMap(({ forms }) => forms).map((form) => form.split('.').at(-1)));
  const isPublic = (op) => op in weft || op in weft.Tensor.prototype;
  assert.deepEqual(
    nativeOps.filter((op) => isPublic(op) && !tested.has(op) && !WITHOUT_ROW.includes(op)),
    [],
  );
});
