// Builds dist/: type declarations, and the library joined into a few files. Node takes longer to find and open a
// hundred modules than to run them. On the way, every public function gains a check of its arguments: see arguments/.

import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { isAbsolute, posix, resolve } from 'node:path';
import { rollup } from 'rollup';
import { addChecks } from './arguments/checks.mjs';
import { addOverloads } from './arguments/overloads.mjs';
import { publicSignatures, ts } from './arguments/signatures.mjs';
import { vendor } from './vendor.mjs';

const MODULES = resolve('out/lib');

for (const folder of ['dist', MODULES]) rmSync(folder, { recursive: true, force: true });

const { config } = ts.readConfigFile('tsconfig.json', ts.sys.readFile);
const forRollup = { module: 'esnext', moduleResolution: 'bundler', outDir: MODULES, declarationDir: 'dist' };
Object.assign(config.compilerOptions, forRollup);
const { fileNames, options } = ts.parseJsonConfigFileContent(config, ts.sys, resolve('.'));
const host = ts.createCompilerHost(options);
const program = ts.createProgram(fileNames, options, host);
const emit = (changes) => (Object.assign(options, changes), program.emit().diagnostics);
const problems = [
  ...program.getSyntacticDiagnostics(),
  ...program.getSemanticDiagnostics(),
  // Editors show the comments from the declarations. In the JS, they would only be read again at each start.
  ...emit({ emitDeclarationOnly: true }),
  ...emit({ emitDeclarationOnly: false, declaration: false, removeComments: true }),
];
if (problems.length > 0) {
  console.error(ts.formatDiagnostics(problems, host));
  process.exit(1);
}

const edit = (path, change) => writeFileSync(path, change(readFileSync(path, 'utf8')));
for (const [module, signatures] of publicSignatures(program)) {
  edit(`${MODULES}/${module}.js`, (text) => addChecks(text, module, signatures));
  edit(`dist/${module}.d.ts`, (text) => addOverloads(text, signatures));
}

const BUNDLED =
  'Weft cannot be bundled, because it loads an addon and other files from its own folder. Mark @weft-ml/framework as ' +
  'external, and install it where the program runs. esbuild: --external:@weft-ml/framework. webpack: externals. ' +
  'Next.js: serverExternalPackages. Vite: ssr.external. See docs/shipping.md in the package';

/** Starts every file, ahead of its imports: in a bundle they would fail first, with errors that point elsewhere. */
function refuseBundling({ fileName }) {
  const landmark = posix.relative(posix.dirname(fileName), 'bundle/addons.js');
  const isHome = `typeof __dirname === 'string' && require('node:fs').existsSync(__dirname + '/${landmark}')`;
  return `if (!(${isHome})) throw new Error('${BUNDLED}');`;
}

const { exports } = JSON.parse(readFileSync('package.json', 'utf8'));
const exported = Object.values(exports).flatMap((target) => /^\.\/dist\/(.*)\.js$/.exec(target.default)?.[1] ?? []);
// The engine is private, but its tests load it.
exported.push('models/generation/engine');
const programs = ['cli/main', 'models/serving/worker'];
const escaped = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`;
const bundle = await rollup({
  input: Object.fromEntries([...exported, ...programs].map((name) => [name, resolve(MODULES, `${name}.js`)])),
  external: (request) => !request.startsWith('.') && !isAbsolute(request),
  treeshake: false,
  // One character outside ASCII makes Node decode, and V8 scan, a whole file in two bytes to the character.
  plugins: [{ renderChunk: (code, { name }) => (name === 'weft' ? code.replace(/[^\0-\x7f]/g, escaped) : null) }],
  onwarn(warning) {
    throw new Error(warning.message);
  },
});
await bundle.write({
  dir: 'dist',
  format: 'cjs',
  generatedCode: { preset: 'es2015', symbols: false },
  interop: 'compat',
  intro: refuseBundling,
  // As deep as the modules in lib/'s folders, which find other files from `__dirname`.
  chunkFileNames: 'bundle/[name].js',
  // `weft doctor` must load without the rest, and index.js stay short: Node scans it for the names that it exports.
  manualChunks(id, { getModuleInfo }) {
    if (['addons', 'lazy', 'platform'].some((name) => id === resolve(MODULES, `core/${name}.js`))) return 'addons';
    return getModuleInfo(id).importers.includes(resolve(MODULES, 'index.js')) ? 'weft' : undefined;
  },
  hoistTransitiveImports: false,
  minifyInternalExports: false,
});
await vendor();
