// One way of calling a compiled function: its latest recording, and when that may be replayed.

import { adoptResults, handleOf, mailbox, writeArguments } from '../core/bridge.js';
import type { Tensor } from '../core/index.js';
import { native } from '../core/native.js';
import type { Recording } from './recording.js';
import { at, currentSite, withSite } from './site.js';
import { areSame, type Outline, type Split } from './structure.js';

/** What a call comes to. src/node/compile.rs numbers the first three the same. */
export const enum Outcome {
  Replayed,
  MustRecord,
  DoesNotFit,
  Obsolete,
}

/** Recordings in a row that may differ, which leaves room for state that is made on first use. */
export const MOST_TRIES = 4;
/** Replays before the function is run again to see that it still does the same. The gap doubles each time. */
const FIRST_GAP = 8;
const LONGEST_GAP = 4096;

const REMEDY =
  'A replay runs no JS, so a counter or a variable in a closure would be frozen. ' +
  'Pass a value that changes as a tensor, a choice as a plain argument, and keep state in tensors that are written in place';

export class Variant {
  /** Whether two recordings in a row have matched. */
  isSettled = false;
  #hasReplayed = false;
  #tries = 0;
  #gap = FIRST_GAP;
  #replaysLeft = 0;
  /**
   * For a recording that adds to gradients and steps no optimizer: a hidden counter may be about to step one.
   * So it replays only as far into a run of such calls as the function has been seen to go.
   */
  #run: { stamp: number | null; length: number; longestSeen: number } | undefined;

  constructor(
    readonly outline: Outline,
    public recording: Recording,
  ) {
    const stamp = native.accumulationStamp(recording.number);
    if (stamp !== null) this.#run = { stamp, length: 1, longestSeen: 1 };
  }

  /** After a replay, the results wait in the store. */
  enter(call: Split): Outcome {
    const { recording } = this;
    if (!areSame(call.outline, this.outline) || !recording.guards.hold()) return Outcome.DoesNotFit;
    const run = this.#run;
    const stamp = run ? native.accumulationStamp(recording.number) : null;
    const length = run?.stamp === stamp ? run.length + 1 : 1;
    const replays = this.#replaysLeft > 0 && (!run || length <= run.longestSeen);
    const outcome = this.#enterNatively(call, replays);
    if (outcome === Outcome.DoesNotFit || outcome === Outcome.Obsolete) return outcome;
    if (run) this.#run = { stamp, length, longestSeen: Math.max(length, run.longestSeen) };
    if (!replays) return outcome;
    this.#replaysLeft--;
    this.#hasReplayed = true;
    return outcome;
  }

  #enterNatively(call: Split, replays: boolean): Outcome {
    const { recording } = this;
    writeArguments([call.tensors, recording.liveNumbers()]);
    try {
      return native.enterRecording(recording.number, replays);
    } catch (error) {
      throw withSite(error, recording.sites[mailbox[0]]);
    }
  }

  collect(call: Split): unknown {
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
      if (this.#replaysLeft === 0) [this.#replaysLeft, this.#gap] = [this.#gap, Math.min(2 * this.#gap, LONGEST_GAP)];
      this.isSettled = true;
      return native.dropRecording(later.number);
    }
    native.dropRecording(this.recording.number);
    this.recording = later;
    const stamp = native.accumulationStamp(later.number);
    // State that is made on first use can explain a difference, but not that only one of the two stepped an optimizer.
    const stepsSometimes = (stamp === null) !== (this.#run === undefined);
    if (this.isSettled || stepsSometimes || ++this.#tries >= MOST_TRIES) {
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
    if (!areSame(later.resultOutline, this.recording.resultOutline)) {
      return `it returned other JS values than the time before${at(currentSite())}`;
    }
    if (later.hasSameEffects(this.recording)) return undefined;
    return `it stepped schedulers or switched modules otherwise than the time before${at(currentSite())}`;
  }

  drop(): void {
    native.dropRecording(this.recording.number);
  }
}
