import assert from 'node:assert/strict';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import ts from 'typescript';

test('models and training loops type-check under strict settings', () => {
  const file = fileURLToPath(new URL('../helpers/module-types.ts', import.meta.url));
  const settings = { strict: true, noImplicitOverride: true, module: 'Node16', target: 'ES2022', lib: ['ES2023'] };
  const program = ts.createProgram([file], ts.convertCompilerOptionsFromJson(settings, '.').options);
  const problems = program.getSemanticDiagnostics(program.getSourceFile(file));
  assert.deepEqual(
    problems.map((problem) => ts.flattenDiagnosticMessageText(problem.messageText, '\n')),
    [],
  );
});
