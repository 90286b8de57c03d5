// The function that `pipeline` gives: it checks a call, and shapes what the worker answers.

import { Readable } from 'node:stream';
import { bindArguments } from '../../core/arguments.js';
import { describeValue, didYouMean } from '../../core/options.js';
import { aSignal, check, oneOrEach, optional, readOptions, text, type Schema } from '../../core/rules.js';
import { coded, type Connection, type Listeners } from './connection.js';
import type { Piece } from './protocol.js';
import { pack, SIGNATURES, type Options } from './signatures.js';
import type { CallOptions, Closable } from './types.js';

type Given = Options & CallOptions & { onToken?(token: number, row: number): void };

export function callableFor(connection: Connection): Closable {
  const { task, adapters } = connection.setup;
  const { names, input: rule, result = (same) => same, listsOne, writes, ...signature } = SIGNATURES[task];
  const schema: Schema<Options> = { ...signature.options, adapter: [optional(text)], signal: [optional(aSignal)] };
  const parameters = { name: task, names, keywords: [], required: 1, options: Object.keys(schema), isMethod: false };

  /** The inputs of a call, and its options. `isOne` says that the inputs did not come in an array. */
  function read(given: unknown[], takesMany: boolean) {
    try {
      const values = bindArguments(parameters, given);
      const { signal, onToken, ...options } = readOptions(task, values[names.length] as Options, schema) as Given;
      checkAdapter(options.adapter);
      const isOne = !takesMany || rule.accepts(values[0]);
      const columns = names.map((name, i) => {
        const accepted = !takesMany || (isOne && i > 0) ? rule : oneOrEach(rule);
        check(task, `the ${name}`, values[i], accepted);
        return isOne ? [values[i]] : (values[i] as unknown[]);
      });
      if (columns.some((column) => !Array.isArray(column) || column.length !== columns[0].length)) {
        const got = columns.map(describeValue).join(' and ');
        throw new Error(`${task}: needs a ${names[1]} for each ${names[0]}, got ${got}`);
      }
      const inputs = columns[0].map((first, i) =>
        names.length > 1 ? columns.map((all) => all[i]) : pack(task, first),
      );
      const onPiece = onToken && (({ token }: Piece, index: number) => token !== undefined && onToken(token, index));
      return { inputs, isOne, options, listeners: { signal, onPiece } satisfies Listeners };
    } catch (error) {
      throw coded((error as Error).message, 'WEFT_BAD_REQUEST');
    }
  }

  function checkAdapter(name: string | undefined): void {
    if (name === undefined || Object.hasOwn(adapters, name)) return;
    const known = Object.keys(adapters);
    const has =
      known.length > 0 ? `It has: ${known.join(', ')}` : "Load it with pipeline's { adapters: { name: source } }";
    throw new Error(`${task}: the pipeline has no adapter ${describeValue(name)}.${didYouMean(name, known)} ${has}`);
  }

  async function call(...values: unknown[]): Promise<unknown> {
    const { inputs, isOne, options, listeners } = read(values, true);
    const results = await connection.call<never>(inputs, options, listeners).results;
    const shaped = results.map((each) => result(each, options));
    return isOne && !listsOne?.(options) ? shaped[0] : shaped;
  }

  async function* stream(...values: unknown[]): AsyncGenerator<string, void> {
    const { inputs, options, listeners } = read(values, false);
    // Pieces wait here for a slow reader, so the worker never does.
    const pieces = new Readable({ objectMode: true, read() {} });
    const { results, cancel } = connection.call(inputs, options, {
      signal: listeners.signal,
      onPiece(piece, index) {
        listeners.onPiece?.(piece, index);
        if (piece.text !== '') pieces.push(piece.text);
      },
    });
    const end = () => pieces.push(null);
    results.then(end, end);
    try {
      for await (const piece of pieces) {
        listeners.signal?.throwIfAborted();
        yield piece;
      }
      await results;
    } finally {
      cancel();
    }
  }

  const close = () => connection.close();
  return Object.assign(call, { close, [Symbol.asyncDispose]: close }, writes && { stream });
}
