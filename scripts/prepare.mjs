// npm runs this before it packs Weft, and when a project installs Weft from git or from a folder: all need a build.
// It also runs it after installing Weft's own dependencies, which should not cost minutes of compiling.

import { execSync, spawnSync } from 'node:child_process';
import { existsSync, realpathSync } from 'node:fs';

const { npm_command: command, npm_config_local_prefix: project = '.' } = process.env;
const isOwnInstall = ['install', 'ci'].includes(command) && realpathSync(project) === realpathSync('.');

if (!isOwnInstall) {
  if (spawnSync('cargo', ['--version']).status !== 0) {
    console.error('Building Weft needs Rust, and found no cargo. Install it from https://rustup.rs');
    process.exit(1);
  }
  const script = existsSync('node_modules/@napi-rs/cli') ? 'build' : 'setup';
  // All output goes to stderr, since `npm pack` gives its result on stdout.
  execSync(`npm run ${script}`, { stdio: ['ignore', process.stderr, process.stderr] });
}
