// Asks TypeScript for the parameters of everything that a user of the package can call.

import { createRequire } from 'node:module';
import { relative, resolve } from 'node:path';

/** `import` would first scan its 9 MB for the names that it exports. */
export const ts = createRequire(import.meta.url)('typescript');

/** compat is left out: its programs were written for a package that ignores what it does not know. */
const ENTRIES = ['lib/index.ts', 'lib/models/index.ts'];
/** The language chooses the arguments of these. */
const PROTOCOL = new Set(['toJSON', 'then', 'next', 'return', 'throw']);
const HIDDEN = ts.ModifierFlags.Private | ts.ModifierFlags.Protected;

/** Names a declaration within its file, alike in the source, the emitted JS and the type declarations. */
export function pathOf(node) {
  const own = ts.isConstructorDeclaration(node) ? 'constructor' : node.name?.getText();
  const isStatic = ts.getCombinedModifierFlags(node) & ts.ModifierFlags.Static;
  const outer = ts.findAncestor(node.parent, (ancestor) => ancestor.name !== undefined);
  return `${outer ? `${pathOf(outer)}.` : ''}${isStatic ? 'static ' : ''}${own}`;
}

export const parametersOf = (node) => node.parameters.filter(({ name }) => name.getText() !== 'this');
export const isFunctionValue = (node) => node && (ts.isArrowFunction(node) || ts.isFunctionExpression(node));

const membersOf = (type) => (type.isUnion() ? type.types : [type]);
const moduleOf = (file) => relative('lib', file.fileName).replaceAll('\\', '/').replace(/\.ts$/, '');
const isOwn = (node) => !node.getSourceFile().isDeclarationFile;

/** Whether `{ ... }` can be a value of this type, which is no union. */
function isRecord(checker, type) {
  if (type.flags & (ts.TypeFlags.Any | ts.TypeFlags.Unknown | ts.TypeFlags.NonPrimitive)) return true;
  if (type.flags & ts.TypeFlags.Instantiable) {
    const constraint = checker.getBaseConstraintOfType(type);
    return !constraint || membersOf(constraint).some((member) => isRecord(checker, member));
  }
  if (type.isIntersection()) return type.types.every((part) => isRecord(checker, part));
  if (!(type.flags & ts.TypeFlags.Object) || checker.isArrayLikeType(type)) return false;
  if (type.getCallSignatures().length > 0 || type.getProperty('BYTES_PER_ELEMENT')) return false;
  return !['Tensor', 'Parameter', 'Device'].includes(type.symbol?.name);
}

/** The keys that a parameter called `options` may have, if its type lists them all. */
function optionKeys(checker, parameter) {
  if (parameter?.name.getText() !== 'options') return undefined;
  const types = membersOf(checker.getTypeAtLocation(parameter).getNonNullableType());
  const isClosed = (type) =>
    type.isIntersection()
      ? type.types.every(isClosed)
      : type.flags & ts.TypeFlags.Object && isRecord(checker, type) && !type.getStringIndexType();
  const keys = types.flatMap((type) => type.getProperties().map(({ name }) => name));
  return types.every(isClosed) && keys.length > 0 ? [...new Set(keys)] : undefined;
}

/** The declaration in a base class or an interface that `node` overrides or implements. */
function declarationBehind(checker, node) {
  const { parent, name } = node;
  if (!name) return undefined;
  const bases = ts.isObjectLiteralExpression(parent)
    ? membersOf(checker.getContextualType(parent) ?? checker.getAnyType())
    : (parent.heritageClauses ?? []).flatMap(({ types }) => types.map((base) => checker.getTypeAtLocation(base)));
  return bases.map((base) => base.getProperty(name.getText())?.valueDeclaration).find((member) => member?.parameters);
}

/** The `Signature` of lib/core/arguments.ts. A function with a rest parameter reads its own arguments, and has none. */
function describe(checker, name, node, isMethod) {
  const parameters = parametersOf(node);
  if (parameters.at(-1)?.dotDotDotToken) return undefined;
  const behind = declarationBehind(checker, isFunctionValue(node) ? node.parent : node);
  const promised = behind ? parametersOf(behind).filter(({ dotDotDotToken }) => !dotDotDotToken) : [];
  // Whoever calls through the base may pass what this one has no use for, as a loader passes `random` to a dataset.
  const inherited = promised.slice(parameters.length).map(({ name }) => name.getText());
  const options = inherited.length > 0 ? undefined : optionKeys(checker, parameters.at(-1));
  const positional = options ? parameters.slice(0, -1) : parameters;
  const required =
    parameters.findLastIndex((own, i) => !own.questionToken && !own.initializer && !promised[i]?.questionToken) + 1;
  const takesRecord = (parameter) =>
    membersOf(checker.getTypeAtLocation(parameter)).some((type) => isRecord(checker, type));
  const takesTensor = (parameter) =>
    membersOf(checker.getTypeAtLocation(parameter)).some((type) => type.symbol?.name === 'Tensor');
  // What a call acts on has no keyword: `relu(input)`, `forward(input)`. Nor has a parameter that takes an object.
  const isSubject = (parameter, i) => i === 0 && required > 0 && (!isMethod || takesTensor(parameter));
  const hasKeyword = (parameter, i) => !isSubject(parameter, i) && !takesRecord(parameter);
  return {
    name,
    names: [...positional.map(({ name }) => (ts.isIdentifier(name) ? name.text : 'options')), ...inherited],
    keywords: positional.flatMap((parameter, i) => (hasKeyword(parameter, i) ? [i] : [])),
    required,
    options,
    isMethod,
    // Its caller expects errors in the promise, whether or not it is `async`.
    rejects: node.type?.getText().startsWith('Promise<'),
  };
}

/** For each module of lib/, such as `core/create`, the signatures in it by `pathOf`. */
export function publicSignatures(program) {
  const checker = program.getTypeChecker();
  const found = new Map();
  const seen = new Set();
  const resolved = (symbol) => (symbol.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(symbol) : symbol);

  function record(node, path, signature) {
    if (!signature) return;
    const module = moduleOf(node.getSourceFile());
    found.set(module, (found.get(module) ?? new Map()).set(path, signature));
  }

  function visitClass(symbol, name) {
    const node = symbol.valueDeclaration;
    const statics = checker.getTypeOfSymbol(symbol);
    for (const member of statics.getProperties()) visit(member, `${name}.${member.name}`);
    for (const member of checker.getDeclaredTypeOfSymbol(symbol).getProperties()) {
      const owner = member.valueDeclaration?.parent.name?.text;
      visit(member, name === 'Tensor' ? member.name : `${owner}.${member.name}`, true);
    }
    if (ts.getCombinedModifierFlags(node) & ts.ModifierFlags.Abstract) return;
    const declared = statics.getConstructSignatures()[0]?.declaration;
    const constructor = declared?.parent.members?.find((member) => ts.isConstructorDeclaration(member) && member.body);
    if (declared && !constructor) return;
    record(node, `${pathOf(node)}.constructor`, describe(checker, name, constructor ?? { parameters: [] }, true));
  }

  function visit(alias, name, isMethod = false) {
    const symbol = resolved(alias);
    const node =
      symbol.declarations?.find((declaration) => ts.isFunctionLike(declaration) && declaration.body) ??
      symbol.valueDeclaration;
    if (!node || !isOwn(node) || seen.has(node)) return;
    if (PROTOCOL.has(symbol.name) || /^(#|__@)/.test(symbol.name)) return;
    if (ts.getCombinedModifierFlags(node) & HIDDEN || ts.isInternalDeclaration(node)) return;
    seen.add(node);
    const code = isFunctionValue(node.initializer) ? node.initializer : node;
    if (ts.isClassDeclaration(node)) visitClass(symbol, name);
    else if (ts.isShorthandPropertyAssignment(node)) visit(checker.getShorthandAssignmentValueSymbol(node), name);
    else if (ts.isSourceFile(node) || ts.isVariableDeclaration(code)) {
      for (const member of checker.getTypeOfSymbol(symbol).getProperties()) visit(member, `${name}.${member.name}`);
    } else if (code.body && !ts.isAccessor(code)) record(node, pathOf(node), describe(checker, name, code, isMethod));
  }

  const exported = ENTRIES.flatMap((entry) =>
    checker.getExportsOfModule(checker.getSymbolAtLocation(program.getSourceFile(resolve(entry)))),
  );
  // Tensor goes first, so that its methods are not named after a subclass.
  for (const symbol of [exported.find(({ name }) => name === 'Tensor'), ...exported]) visit(symbol, symbol.name);

  // What functions return as an exported interface, such as a tokenizer, is an object literal or a hidden class.
  const interfaces = new Set(
    exported.flatMap((symbol) => resolved(symbol).declarations ?? []).filter(ts.isInterfaceDeclaration),
  );
  function visitImplementations(node) {
    const code = isFunctionValue(node.initializer) && ts.isPropertyAssignment(node) ? node.initializer : node;
    // One without parameters, such as `handle.remove`, is often passed as a listener.
    if ((code !== node || ts.isMethodDeclaration(node)) && code.body && code.parameters.length > 0) {
      const owner = declarationBehind(checker, node)?.parent;
      if (interfaces.has(owner)) visit(node.symbol, `${owner.name.text}.${node.name.getText()}`, true);
    }
    ts.forEachChild(node, visitImplementations);
  }
  for (const file of program.getSourceFiles())
    if (isOwn(file) && !moduleOf(file).startsWith('compat/')) visitImplementations(file);
  return found;
}
