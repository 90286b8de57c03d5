// Every op against PyTorch. The cases are rows of scripts/fixtures/op_table.py and op_table_nn.py.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { scope } from '@weft-ml/framework';
import { checkCase, describeCase, readCases, variantsOf } from '../helpers/op-case.mjs';

const cases = readCases();

for (const form of new Set(cases.flatMap((recorded) => recorded.forms))) {
  test(`${form} gives PyTorch's results`, () => {
    const failures = [];
    for (const recorded of cases.filter(({ forms }) => forms.includes(form))) {
      for (const variant of variantsOf(recorded)) {
        try {
          scope(() => checkCase(recorded, form, variant));
        } catch (error) {
          failures.push(`${describeCase(recorded, form, variant)}\n    ${error.message}`);
          break;
        }
      }
    }
    assert.ok(failures.length === 0, failures.join('\n'));
  });
}
