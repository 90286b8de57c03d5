// Writes docs/api.md from the declarations in dist/ and their doc comments. With --check, fails if that page is stale.
// TypeDoc would repeat every inherited method for each of fifty modules; this gives each declaration once.

import { readFileSync, writeFileSync } from 'node:fs';
import { relative } from 'node:path';
import { format, resolveConfig } from 'prettier';
import ts from 'typescript';

const PAGE = 'docs/api.md';
const ENTRIES = ['dist/index.d.ts', 'dist/models/index.d.ts'];
const SECTIONS = {
  core: 'Tensors and gradients',
  nn: 'Modules',
  optim: 'Optimizers and schedulers',
  compile: 'Compiling',
  data: 'Data',
  io: 'Files',
  checkpoint: 'Checkpoints',
  viz: 'Looking',
  distributed: 'Distributed training',
  backend: 'Back ends',
  models: '`@weft-ml/framework/models`',
};

const program = ts.createProgram(ENTRIES, { module: ts.ModuleKind.Node16, types: [] });
const checker = program.getTypeChecker();
const resolved = (symbol) => (symbol.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(symbol) : symbol);
const exportsOf = (module) => checker.getExportsOfModule(module).map(resolved);

/** Exports, the members of exported namespaces, and the classes that exports inherit members from. */
function reachable() {
  const found = new Set(
    ENTRIES.flatMap((entry) => exportsOf(checker.getSymbolAtLocation(program.getSourceFile(entry)))),
  );
  for (const symbol of found) {
    for (const node of symbol.declarations) {
      if (ts.isSourceFile(node)) exportsOf(symbol).forEach((member) => found.add(member));
      for (const base of node.heritageClauses?.flatMap((clause) => clause.types) ?? []) {
        found.add(resolved(checker.getSymbolAtLocation(base.expression)));
      }
    }
  }
  return [...found]
    .flatMap((symbol) => symbol.declarations)
    .filter((node) => !ts.isSourceFile(node) && !isByKeyword(node));
}

/** The overloads that scripts/arguments generates, which say nothing that the plain form does not. */
const isByKeyword = (node) => node.parameters?.at(-1)?.name.getText() === 'keywords';

function textOf(node) {
  const statement = ts.isVariableDeclaration(node) ? node.parent.parent : node;
  return (node.members?.filter(isByKeyword) ?? [])
    .reduce((text, member) => text.replace(member.getFullText(), ''), statement.getText(undefined))
    .replace(/^(export )?(declare )?/, () =>
      (statement.jsDoc ?? []).map((comment) => `${comment.getText()}\n`).join(''),
    )
    .replace(/^ *(#private|private .*);\n/gm, '')
    .replace(/\bthis: Tensor(, )?|import\(["'][^"']*["']\)\./g, '');
}

const declarations = reachable();
const fileOf = (node) => relative('dist', node.getSourceFile().fileName).replaceAll('\\', '/').replace('.d.ts', '');
const lines = [
  '# API reference',
  'Generated from the doc comments by `npm run docs`. An op with no comment does what its namesake in PyTorch does.',
];
for (const [folder, title] of Object.entries(SECTIONS)) {
  lines.push(`## ${title}`);
  for (const file of [...new Set(declarations.map(fileOf))].filter((name) => name.startsWith(`${folder}/`)).sort()) {
    const own = declarations.filter((node) => fileOf(node) === file).sort((a, b) => a.pos - b.pos);
    lines.push(`### [${file}](../lib/${file}.ts)`, `\`\`\`ts\n${own.map(textOf).join('\n')}\n\`\`\``);
  }
}
const page = await format(lines.join('\n\n'), { ...(await resolveConfig(PAGE)), parser: 'markdown' });
if (!process.argv.includes('--check')) writeFileSync(PAGE, page);
else if (readFileSync(PAGE, 'utf8') !== page) throw new Error(`${PAGE} is out of date. Run: npm run docs`);
