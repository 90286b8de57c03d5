// Switches that last for the length of a function. Each returns what it returns, nests, and restores on a throw.

import { native } from './native.js';
import { callSynchronous, describeValue } from './options.js';
import { ops } from './tensor.js';

/** Whether ops are being recorded for backward. */
export function isGradEnabled(): boolean {
  return native.isGradEnabled();
}

/** Turns recording on or off until further notice. */
export function setGradEnabled(on: boolean): void {
  ops.setGradEnabled(on);
}

function swapGradEnabled(on: boolean): boolean {
  const previous = isGradEnabled();
  ops.setGradEnabled(on);
  return previous;
}

function withMode<Setting, T>(op: string, swap: (setting: Setting) => Setting, setting: Setting, fn: () => T): T {
  const previous = swap(setting);
  try {
    return callSynchronous(op, fn);
  } finally {
    swap(previous);
  }
}

/** Runs `fn` without recording anything for backward. */
export function noGrad<T>(fn: () => T): T {
  return withMode('noGrad', swapGradEnabled, false, fn);
}

/** Runs `fn` with recording on, even inside `noGrad`. */
export function enableGrad<T>(fn: () => T): T {
  return withMode('enableGrad', swapGradEnabled, true, fn);
}

/** Runs `fn`, and throws at the first op or gradient in it that makes a NaN, naming it. It is slow. */
export function detectAnomaly<T>(fn: () => T): T {
  return withMode('detectAnomaly', native.swapDetectAnomaly, true, fn);
}

/** Runs `fn` with products and convolutions in a 16-bit dtype, and with norms, softmax, sums and losses in float32. */
export function autocast<T>(dtype: 'bfloat16' | 'float16', fn: () => T): T {
  if (dtype !== 'bfloat16' && dtype !== 'float16') {
    throw new Error(`autocast: dtype must be 'bfloat16' or 'float16', got ${describeValue(dtype)}`);
  }
  return withMode<string | null, T>('autocast', native.swapAutocast, dtype, fn);
}
