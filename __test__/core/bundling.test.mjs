// A program that is bundled with Weft inside is told what to do, and that works.
import assert from 'node:assert/strict';
import { mkdirSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { build } from 'esbuild';
import { scratchFolder } from '../helpers/files.mjs';
import { ROOT, runNode } from '../helpers/processes.mjs';

const PROGRAMS = {
  main: "import { ones } from '@weft-ml/framework'; console.log(ones([3]).sum().item());",
  models: "import { GPT2 } from '@weft-ml/framework/models'; console.log(GPT2.name.length - 1);",
};

async function runBundled(contents, format, external) {
  const folder = scratchFolder();
  mkdirSync(join(folder, 'node_modules/@weft-ml'), { recursive: true });
  symlinkSync(ROOT, join(folder, 'node_modules/@weft-ml/framework'), 'junction');
  const outfile = join(folder, 'dist', format === 'esm' ? 'index.mjs' : 'index.js');
  await build({ stdin: { contents, resolveDir: folder }, bundle: true, platform: 'node', format, external, outfile });
  return runNode([outfile], {}, folder);
}

for (const [entry, program] of Object.entries(PROGRAMS)) {
  for (const format of ['cjs', 'esm']) {
    test(`the ${entry} entry, in a bundle of format ${format}`, async () => {
      const { stderr } = await runBundled(program, format, []);
      const [, name] = /^Error: Weft cannot be bundled.* --external:(\S+)\./m.exec(stderr) ?? assert.fail(stderr);
      assert.equal((await runBundled(program, format, [name])).stdout, '3\n');
    });
  }
}
