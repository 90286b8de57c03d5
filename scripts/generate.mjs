// Writes lib/core/generated.ts, which the addon prints from the Rust definitions. With --check, fails if it is stale.

import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { parseArgs } from 'node:util';
import { format, resolveConfig } from 'prettier';

const TARGET = 'lib/core/generated.ts';
const HEADER = `// The ops, dtypes and protocol numbers of the addon. Do not edit: change the Rust, build it, and \`npm run generate\`.\n\n`;

function fail(message) {
  console.error(message);
  process.exit(1);
}

const { check } = parseArgs({ options: { check: { type: 'boolean' } } }).values;
const built = existsSync('native') && readdirSync('native').find((name) => /^weft-cpu\..*\.node$/.test(name));
if (!built) fail(`${TARGET} comes from the addon. Build that first: npm run build:native:quick`);

const addon = { exports: {} };
process.dlopen(addon, resolve('native', built));
const style = { ...(await resolveConfig(TARGET)), filepath: TARGET };
const text = await format(HEADER + addon.exports.typescriptDeclarations(), style);

if (!check) writeFileSync(TARGET, text);
else if (readFileSync(TARGET, 'utf8').replaceAll('\r\n', '\n') !== text) {
  fail(`${TARGET} does not match the addon. Run: npm run build:native:quick && npm run generate`);
}
