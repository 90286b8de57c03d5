// Python's peft loads the adapters that Weft saves, for every family, and gets Weft's results.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { load, manualSeed, noGrad, randnLike } from '@weft-ml/framework';
import { LoRA } from '@weft-ml/framework/models';
import { casePath, readCase } from '../../helpers/families.mjs';
import { newFolder } from '../../helpers/models.mjs';
import { assertNear } from '../../helpers/modules.mjs';
import { ROOT } from '../../helpers/processes.mjs';

const READER = fileURLToPath(new URL('run_peft.py', import.meta.url));
const casesOf = (kind) => readdirSync(casePath(kind)).map((name) => casePath(`${kind}/${name}`));
const bases = [...casesOf('encoders'), ...casesOf('decoders')];

test("peft gets Weft's results from Weft's adapters", async () => {
  manualSeed(0);
  const cases = [];
  for (const base of bases) {
    const [{ Auto, expected, extras }, folder] = [readCase(base), newFolder()];
    const model = await Auto.fromPretrained(base);
    // Every third case has adapters of several sizes, on only some of the layers.
    const uneven = {
      rank: (key) => 1 + (key.length % 3),
      alpha: (key) => key.length / 8,
      targets: (key) => /\.0\./.test(key),
    };
    const lora = new LoRA(model, cases.length % 3 === 2 ? uneven : { rank: 2, alpha: 3 });
    noGrad(() => lora.parameters().forEach((parameter) => parameter.add_(randnLike(parameter).mul(0.1))));
    lora.savePretrained(folder);
    cases.push({ base, folder, output: model.forward(expected.input, extras) });
  }
  const env = { ...process.env, PYTHONPATH: join(ROOT, 'scripts/fixtures') };
  execFileSync(
    process.env.PYTHON ?? '.venv/bin/python',
    [READER, ...cases.flatMap(({ base, folder }) => [base, folder])],
    { env, stdio: 'pipe' },
  );
  assert.ok(cases.length > 30);
  for (const { base, folder, output } of cases)
    assertNear(output, load(join(folder, 'output.safetensors')).output, 2e-4, base);
});
