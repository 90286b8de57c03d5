// Packages and parts of Node that are slow to load, and that most programs never use.

import { createRequire } from 'node:module';

interface Libraries {
  'node:child_process': typeof import('node:child_process');
  'node:crypto': typeof import('node:crypto');
  'node:zlib': typeof import('node:zlib');
  '@huggingface/jinja': typeof import('@huggingface/jinja', { with: { 'resolution-mode': 'import' } });
  '@huggingface/tokenizers': typeof import('@huggingface/tokenizers', { with: { 'resolution-mode': 'import' } });
  '@viz-js/viz': typeof import('@viz-js/viz', { with: { 'resolution-mode': 'import' } });
  papaparse: typeof import('papaparse');
  sharp: typeof import('sharp', { with: { 'resolution-mode': 'import' } }).default;
  undici: typeof import('undici');
}

/** @internal Loads one on its first use. Unlike `import()`, this is synchronous, and works under Jest. */
export function library<Name extends keyof Libraries>(name: Name): Libraries[Name] {
  return createRequire(__filename)(name) as Libraries[Name];
}

/** The parts of packages that the build copies into dist/vendor. scripts/vendor.mjs lists the same. */
interface Vendored {
  echarts: Pick<typeof import('echarts', { with: { 'resolution-mode': 'import' } }), 'init'>;
  hub: Pick<typeof import('@huggingface/hub'), 'HUB_URL' | 'downloadFile' | 'getRepoFolderName' | 'listFiles'>;
  libc: Pick<typeof import('detect-libc'), 'familySync' | 'versionSync'>;
  protobufjs: Pick<typeof import('protobufjs'), 'parse' | 'Writer'>;
}

/** @internal */
export function vendored<Name extends keyof Vendored>(name: Name): Vendored[Name] {
  return createRequire(__filename)(`../vendor/${name}.js`) as Vendored[Name];
}
