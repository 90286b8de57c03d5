// Runs Node with settings of its own, since the addon and the default device are chosen at import.
import { spawnSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';

export const ROOT = fileURLToPath(new URL('../..', import.meta.url));

export function runNode(args, settings = {}, cwd = ROOT) {
  const env = { ...process.env, WEFT_DEVICE: undefined, NODE_TEST_CONTEXT: undefined, ...settings };
  return spawnSync(process.execPath, args, { env, cwd, encoding: 'utf8' });
}

/** Runs `code` with the package as `weft`. */
export function runWithWeft(code, settings, cwd) {
  return runNode(['-e', `const weft = require('@weft-ml/framework'); ${code}`], settings, cwd);
}
