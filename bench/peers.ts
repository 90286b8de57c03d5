// Peers from npm, which are too large to be dev dependencies.

import { execFileSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join } from 'node:path';

/** Gives a folder that has the package: $PEERS, or one under out/. It is installed there at the first run. */
export function installPeer(name: string, version: string): string {
  const folder = process.env.PEERS ?? join(__dirname, '..', 'peers');
  if (existsSync(join(folder, 'node_modules', name))) return folder;
  const args = ['install', '--prefix', folder, '--ignore-scripts', '--no-audit', '--no-fund', `${name}@${version}`];
  execFileSync('npm', args, { stdio: ['ignore', process.stderr, 'inherit'] });
  return folder;
}
