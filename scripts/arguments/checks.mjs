// Starts each public function with a line that looks at its arguments, since JavaScript drops surplus ones without a
// word. `max(dim, keepdim = false)` gets
//
//   if (arguments.length > 2 || $isKeywords(dim) || $isKeywords(keepdim))
//     [dim, keepdim = false] = $bindArguments({ name: 'max', names: ['dim', 'keepdim'], ... }, arguments);
//
// and lib/core/arguments.ts does the rest. Unlike a wrapper, this leaves stack traces and classes as they are.

import { posix } from 'node:path';
import { isFunctionValue, parametersOf, pathOf, ts } from './signatures.mjs';

const HELPERS = ['hasOnlyKeys', 'isKeywords', 'bindArguments', 'withBoundArguments'];

/** Calls `edit(node, insert)` for each node of `text`, and returns the text with what it inserted. */
export function rewrite(text, edit) {
  const insertions = [];
  const visit = (node) => {
    edit(node, (at, addition) => insertions.push({ at, addition }));
    ts.forEachChild(node, visit);
  };
  visit(ts.createSourceFile('module.ts', text, ts.ScriptTarget.ES2022, true));
  return insertions
    .sort((a, b) => b.at - a.at)
    .reduce((edited, { at, addition }) => edited.slice(0, at) + addition + edited.slice(at), text);
}

function checkFor({ rejects, ...signature }, parameters) {
  const { names, keywords, options } = signature;
  const isUnusual = [
    `arguments.length > ${names.length + (options ? 1 : 0)}`,
    ...keywords.map((i) => `$isKeywords(${names[i]})`),
    ...(options ? [`(options !== undefined && !$hasOnlyKeys(options, ${JSON.stringify(options)}))`] : []),
  ];
  const targets = parameters.map(
    ({ name, initializer }) => name.getText() + (initializer ? ` = ${initializer.getText()}` : ''),
  );
  const check = `if (${isUnusual.join(' || ')}) [${targets.join(', ')}] = $bindArguments(${JSON.stringify(signature)}, arguments);`;
  return rejects ? `try { ${check} } catch (error) { return Promise.reject(error); }` : check;
}

/** What a subclass passes to `super` is its own affair: `super(...args)` may well hold settings of its own. */
const whenExactly = (type, statement) => `if (new.target === ${type.name.text}) { ${statement} }`;

/** `text` is the JS or TypeScript of `module`, and `signatures` are that module's. */
export function addChecks(text, module, signatures) {
  const checked = rewrite(text, (node, insert) => {
    if (ts.isClassDeclaration(node) && !node.members.some(ts.isConstructorDeclaration)) {
      const signature = signatures.get(`${pathOf(node)}.constructor`);
      if (!signature) return;
      const check = whenExactly(node, `values = $bindArguments(${JSON.stringify(signature)}, values);`);
      const isDerived = node.heritageClauses?.some(({ token }) => token === ts.SyntaxKind.ExtendsKeyword);
      insert(node.members.pos, ` constructor(...values) { ${check} ${isDerived ? 'super(...values);' : ''} }`);
    } else if (ts.isFunctionLike(node) && node.body && !isFunctionValue(node)) {
      const signature = signatures.get(pathOf(node));
      if (!signature) return;
      const check = checkFor(signature, parametersOf(node));
      insert(
        node.body.statements.pos,
        ` ${ts.isConstructorDeclaration(node) ? whenExactly(node.parent, check) : check}`,
      );
    } else if (isFunctionValue(node.initializer) && signatures.has(pathOf(node))) {
      // An arrow function has no `arguments`.
      insert(node.initializer.getStart(), `$withBoundArguments(${JSON.stringify(signatures.get(pathOf(node)))}, `);
      insert(node.initializer.end, ')');
    }
  });
  const helpers = HELPERS.map((name) => `${name} as $${name}`).join(', ');
  return `import { ${helpers} } from './${posix.relative(posix.dirname(module), 'core/arguments.js')}'; ${checked}`;
}
