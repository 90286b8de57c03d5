// One way of calling a compiled function: its latest recording, and when that may be replayed.

import { handleOf, mailbox, writeArguments } from '../core/bridge.js';
import { defaultDevice, type Tensor } from '../core/index.js';
import { ReplayOutcome } from '../core/generated.js';
import { native } from '../core/native.js';
import { adoptResults } from '../core/tensor.js';
import type { Recording } from './recording.js';
import { at, currentSite, withSite } from './site.js';
import { areSame, type TreeSpec, type Flattened } from './structure.js';

/** Recordings in a row that may differ, which leaves room for state that is made on first use. */
export const MAX_TRIES = 4;
/**
 * Replays before the function is run again to see that it still does the same. The interval doubles up to its limit.
 * It is a count, not a time: a replay's sums may differ in the last bits, and a seeded run must repeat exactly.
 */
const FIRST_CHECK_INTERVAL = 8;
/** On CUDA a check also costs capturing the graph again. */
const maxCheckInterval = (): number => (defaultDevice().type === 'cuda' ? 1024 : 256);

export const REMEDY =
  'A replay runs no JS, so a counter or a variable in a closure would be frozen. ' +
  'Pass a value that changes as a tensor, a choice as a plain argument, and keep state in tensors that are written in place';

export class Variant {
  /** Whether two recordings in a row have matched. */
  isConfirmed = false;
  #hasReplayed = false;
  #tries = 0;
  #checkInterval = FIRST_CHECK_INTERVAL;
  #replaysLeft = 0;
  /** The live numbers that a replay of the latest call used, or would have used. */
  #liveNumbers: number[] = [];
  /**
   * Set if the recording accumulates gradients and steps no optimizer. A hidden counter may be about to step one,
   * so no more calls in a row are replayed than `fn` has been seen to run without stepping.
   */
  #accumulation: { stamp: number | null; length: number; longestSeen: number } | undefined;

  constructor(
    readonly spec: TreeSpec,
    public recording: Recording,
  ) {
    const stamp = native.accumulationStamp(recording.number);
    if (stamp !== null) this.#accumulation = { stamp, length: 1, longestSeen: 1 };
  }

  /** After a replay, the results wait in the store. */
  enter(call: Flattened): ReplayOutcome {
    const { recording } = this;
    if (!areSame(call.spec, this.spec) || !recording.guards.hold()) return ReplayOutcome.DoesNotFit;
    const run = this.#accumulation;
    const stamp = run ? native.accumulationStamp(recording.number) : null;
    const length = run?.stamp === stamp ? run.length + 1 : 1;
    const replays = this.#replaysLeft > 0 && (!run || length <= run.longestSeen);
    const outcome = this.#enterNatively(call, replays);
    if (outcome === ReplayOutcome.DoesNotFit || outcome === ReplayOutcome.Obsolete) return outcome;
    if (run) this.#accumulation = { stamp, length, longestSeen: Math.max(length, run.longestSeen) };
    if (!replays) return outcome;
    this.#replaysLeft--;
    this.#hasReplayed = true;
    return outcome;
  }

  #enterNatively(call: Flattened, replays: boolean): ReplayOutcome {
    const { recording } = this;
    writeArguments([call.tensors, (this.#liveNumbers = recording.liveNumbers())]);
    try {
      return native.enterRecording(recording.number, replays);
    } catch (error) {
      const failedCall = mailbox[0];
      recording.afterReplay(failedCall);
      throw withSite(error, recording.sites[failedCall]);
    }
  }

  collect(call: Flattened): unknown {
    const tensors = adoptResults() as Tensor[];
    this.recording.afterReplay();
    return this.recording.result(tensors, call);
  }

  /** Takes a new recording of the same call, with its results. Throws if the function cannot be replayed. */
  compare(later: Recording, results: Tensor[]): void {
    const difference = this.#differenceOf(later);
    if (difference === undefined) {
      // A tensor that the function stored outside would go stale. Freed, it throws instead.
      native.freeRecordedTensors(results.map(handleOf));
      if (this.#replaysLeft === 0) {
        this.#replaysLeft = this.#checkInterval;
        this.#checkInterval = Math.min(2 * this.#checkInterval, maxCheckInterval());
      }
      this.isConfirmed = true;
      return native.dropRecording(later.number);
    }
    native.dropRecording(this.recording.number);
    this.recording = later;
    const stamp = native.accumulationStamp(later.number);
    // State that is made on first use can explain a difference, but not that only one of the two stepped an optimizer.
    const stepsSometimes = (stamp === null) !== (this.#accumulation === undefined);
    if (this.isConfirmed || stepsSometimes || ++this.#tries >= MAX_TRIES) {
      const replayed = this.#hasReplayed ? ' Calls that were replayed since the change did not follow it.' : '';
      const problem = 'the function must do the same in each call with like arguments';
      throw new Error(`compile: ${problem}, but ${difference}.${replayed} ${REMEDY}`);
    }
  }

  #differenceOf(later: Recording): string | undefined {
    const found = native.compareRecordings(later.number, this.recording.number);
    if (found) {
      const site = later.sites[found.call ?? -1] ?? this.recording.sites[found.earlierCall ?? -1];
      return found.what + at(site ?? currentSite());
    }
    if (!areSame(later.resultSpec, this.recording.resultSpec)) {
      return `it returned other JS values than the time before${at(currentSite())}`;
    }
    if (!later.hasSameEffects(this.recording)) {
      return `it stepped schedulers or switched modules otherwise than the time before${at(currentSite())}`;
    }
    if (areSame(later.usedNumbers, this.#liveNumbers)) return undefined;
    return `an optimizer's scalar() depends on JS state that the function changes${at(currentSite())}`;
  }

  drop(): void {
    native.dropRecording(this.recording.number);
  }
}
