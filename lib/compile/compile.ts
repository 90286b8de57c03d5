// `compile`: picks the variant that fits a call and replays it, or records the function once more.

import { ReplayOutcome } from '../core/generated.js';
import { native } from '../core/native.js';
import { describeValue } from '../core/options.js';
import { tracing, uncompiled } from '../core/tracing.js';
import { Module } from '../nn/module.js';
import { Recording } from './recording.js';
import { at, currentSite } from './site.js';
import { areSame, flatten, type Flattened } from './structure.js';
import { MAX_TRIES, REMEDY, Variant } from './variant.js';

const MAX_VARIANTS = 32;

type AnyFunction = (...args: unknown[]) => unknown;

class Compiled {
  /** The most recently used comes first. */
  readonly variants: Variant[] = [];
  /** Like calls in a row in which the function changed JS state that it also reads. A cache may grow with each new shape. */
  #mutations = { count: 0, signature: [] as unknown[] };
  #hasWarned = false;

  constructor(readonly fn: AnyFunction) {}

  call(self: unknown, args: unknown[]): unknown {
    // An outer recording takes these ops as its own, and anomalies are found op by op.
    if (tracing.current || native.isDetectingAnomalies()) return this.fn.apply(self, args);
    const call = flatten(args);
    call.spec.push(self);
    const { variants } = this;
    for (let i = 0; i < variants.length; i++) {
      const variant = variants[i];
      const outcome = variant.enter(call);
      if (outcome === ReplayOutcome.Obsolete) variants.splice(i--, 1)[0].drop();
      if (outcome === ReplayOutcome.Obsolete || outcome === ReplayOutcome.DoesNotFit) continue;
      if (i > 0) variants.unshift(...variants.splice(i, 1));
      return outcome === ReplayOutcome.Replayed ? variant.collect(call) : this.#record(self, call, variant);
    }
    return this.#record(self, call, undefined);
  }

  #record(self: unknown, call: Flattened, variant: Variant | undefined): unknown {
    const recording = new Recording(variant?.isConfirmed ? variant.recording : undefined);
    const fn = (...args: unknown[]): unknown => {
      if (self instanceof Module) recording.guardObject(self);
      return this.fn.apply(self, args);
    };
    const results = recording.run(fn, { ...call, spec: call.spec.slice(0, -1) }, this.variants[0]?.recording);
    const change = recording.mutatedState();
    const signature = change === undefined ? [] : [...call.spec, ...call.tensors.flatMap((tensor) => tensor.shape)];
    const isRepeat = change !== undefined && areSame(signature, this.#mutations.signature);
    this.#mutations = { count: isRepeat ? this.#mutations.count + 1 : 1, signature };
    if (change !== undefined) {
      native.dropRecording(recording.number);
      if (variant) this.variants.shift()?.drop();
      if (variant?.isConfirmed || this.#mutations.count >= MAX_TRIES) {
        throw new Error(`compile: the function changes ${change}${at(currentSite())}. ${REMEDY}`);
      }
    } else if (variant) {
      try {
        variant.compare(recording, results);
      } catch (error) {
        this.variants.shift()?.drop();
        throw error;
      }
    } else {
      this.#add(new Variant(call.spec, recording));
    }
    return recording.result(results, call);
  }

  #add(variant: Variant): void {
    if (this.variants.unshift(variant) <= MAX_VARIANTS) return;
    this.variants.pop()?.drop();
    if (this.#hasWarned) return;
    this.#hasWarned = true;
    const change = this.variants[1].recording.guards.firstChange();
    process.emitWarning(
      `compile: a function has been called in more than ${MAX_VARIANTS} ways${at(currentSite())}, so it keeps being ` +
        'recorded, which is slower than eager mode. Each shape, plain argument and module setting makes a way: ' +
        'pad to a few shapes, and pass numbers that change as tensors' +
        (change ? `. Since the call before, ${change} has changed` : ''),
      { code: 'WEFT_COMPILE_CHURN' },
    );
  }
}

const compiledFunctions = new WeakMap<object, Compiled>();

/**
 * Gives a function that does what `fn` does, faster. Its first few calls run `fn` and record the kernels;
 * later ones replay them, fused, in one native call. What cannot be replayed faithfully throws.
 */
export function compile<Args extends unknown[], Result>(fn: (...args: Args) => Result): (...args: Args) => Result {
  if (typeof fn !== 'function') throw new Error(`compile: needs a function, got ${describeValue(fn)}`);
  if (/Async|Generator/.test(Object.prototype.toString.call(fn))) {
    throw new Error('compile: needs a synchronous function, got an async one or a generator. Await outside it');
  }
  const compiled = new Compiled(fn as AnyFunction);
  function call(this: unknown, ...args: Args): Result {
    return compiled.call(this, args) as Result;
  }
  compiledFunctions.set(call, compiled);
  uncompiled.set(call, fn);
  return call;
}

/** The plans of a compiled function as text, the latest first: each kernel, the ops fused into it, and bytes. */
export function explain(fn: (...args: never[]) => unknown): string {
  const compiled = compiledFunctions.get(fn);
  if (!compiled) throw new Error(`explain: needs a function from compile(), got ${describeValue(fn)}`);
  const plans = compiled.variants.filter((variant) => variant.isConfirmed);
  if (plans.length === 0) return 'No plan yet: it is made once two calls in a row have done the same.';
  return plans.map(({ recording }, i) => `Plan ${i + 1}: ${native.describeRecording(recording.number)}`).join('\n\n');
}
