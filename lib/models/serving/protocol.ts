// What crosses between a pipeline and its worker. All of it survives a structured clone.

import type { TypedArray } from '../../core/index.js';
import type { PipelineOptions, PipelineTask } from './types.js';

/** What a worker starts with. */
export interface Setup {
  task: PipelineTask;
  source: string;
  /** For `fromPretrained`. */
  options: Omit<PipelineOptions, 'adapters' | 'maxQueue' | 'maxBatch'>;
  adapters: Record<string, string>;
  maxBatch: number;
  /** The default of `maxNewTokens`, where the context has room for it. */
  newTokens: number;
}

/** One input of a call. */
export interface Order {
  call: number;
  index: number;
  input: unknown;
  options: object;
  /** Whether each token is to be reported. */
  streams: boolean;
}

export type ToWorker = Order | { cancel: number };

/** An error's `code`, by which a server can choose a status. */
export type Fault = 'WEFT_BAD_REQUEST' | 'WEFT_QUEUE_FULL' | 'WEFT_WORKER_DIED' | 'WEFT_CLOSED';

/** A new token and the text that it adds. Text that was held back to the end comes without a token. */
export interface Piece {
  text: string;
  token?: number;
}

export type FromWorker =
  | { kind: 'piece'; call: number; index: number; piece: Piece }
  | { kind: 'result'; call: number; index: number; result: unknown }
  | { kind: 'error'; call: number; message: string; code?: Fault }
  | { kind: 'warning' | 'unloadable'; message: string };

/** The call that a worker answers once its model is loaded. */
export const LOADING = 0;

export interface Written {
  text: string;
  promptTokens: number;
  newTokens: number;
  finishReason: 'stop' | 'length';
}

/** `weft serve` adds this to the options of generation: the text ends before the first of these. */
export interface Cut {
  stopBefore?: readonly string[];
}

export interface Embedded {
  vector: Float32Array;
  tokens: number;
}

export interface PackedTensor {
  values: TypedArray;
  shape: number[];
}
