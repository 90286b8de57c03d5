// Declares the calls by keyword that checks.mjs makes possible: before `max(dim?, keepdim?)` come
// `max(keywords: { dim?, keepdim? })` and `max(dim, keywords: { keepdim? })`.

import { rewrite } from './checks.mjs';
import { parametersOf, pathOf, ts } from './signatures.mjs';

const isTensorMethod = (node) => ts.isMethodDeclaration(node) && /^Tensor$|Methods$/.test(node.parent.name?.text);

function overloadsOf(node, { names, keywords, options }) {
  const parameters = parametersOf(node);
  const [source, first] = [node.getSourceFile().text, parameters[0]];
  const [head, tail] = [source.slice(node.getStart(), first.getStart()), source.slice(node.parameters.end, node.end)];
  const comment = node.jsDoc ? `${node.jsDoc.at(-1).getText()}\n` : '';
  const asPositional = ({ name, questionToken, type }) =>
    `${name.getText()}: ${questionToken ? `(${type.getText()}) | undefined` : type.getText()}`;
  // Nobody names the operand of `x.add(other)`, and an overload would blur the error for a wrong one.
  const isOperand = (i) => !parameters[i].questionToken && /Tensor|Operand/.test(parameters[i].type.getText());
  return keywords
    .filter((from) => !names.slice(0, from + 1).every((_, i) => isOperand(i)))
    .map((from) => {
      const named = parameters.slice(from, names.length).map((parameter) => parameter.getText());
      const type = `{ ${named.join('; ')} }${options ? ` & (${parameters.at(-1).type.getText()})` : ''}`;
      return `${comment}${head}${[...parameters.slice(0, from).map(asPositional), `keywords: ${type}`].join(', ')}${tail}\n`;
    });
}

/** `text` is a module's type declarations. Other classes' methods get none, which every override would have to match. */
export function addOverloads(text, signatures) {
  return rewrite(text, (node, insert) => {
    const signature = (ts.isFunctionDeclaration(node) || isTensorMethod(node)) && signatures.get(pathOf(node));
    if (!signature || signature.keywords.length === 0) return;
    const siblings = node.parent.members ?? node.parent.statements;
    if (siblings.some((other) => other !== node && other.name?.getText() === node.name.getText())) return;
    // The plain form stays last, where `Parameters<typeof fn>` and `map(fn)` look.
    insert(node.getStart(undefined, true), overloadsOf(node, signature).join(''));
  });
}
