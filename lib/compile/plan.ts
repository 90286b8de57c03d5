// `compile` without its precautions, for the library's own functions of one tensor.
// The caller vouches that the function does the same in each call, and drops the plan when the JS state that it reads changes.

import { writeArguments } from '../core/bridge.js';
import { ReplayOutcome } from '../core/generated.js';
import type { Tensor } from '../core/index.js';
import { native } from '../core/native.js';
import { adoptResults } from '../core/tensor.js';
import { tracing } from '../core/tracing.js';
import { Recording } from './recording.js';
import { flatten } from './structure.js';

/** Guards and lines of code cost more to find than the kernels do to record. */
class BareRecording extends Recording {
  override guard(): void {}
  override guardField(): void {}
  override guardObject(): void {}
  protected override findSite(): undefined {}
}

export class Plan {
  #recording: Recording | undefined;
  #hasRun = false;

  /** Replays `fn`, or else calls it. The first call is not recorded: it may be the only one, or make state that lasts. */
  run(fn: (input: Tensor) => Tensor, input: Tensor): Tensor {
    if (!this.#hasRun || tracing.current || native.isDetectingAnomalies()) {
      this.#hasRun = true;
      return fn(input);
    }
    if (this.#recording) {
      writeArguments([[input], []]);
      if (native.enterRecording(this.#recording.number, true) === ReplayOutcome.Replayed) return adoptResults()[0]!;
      // A weight has been moved or frozen, or a mode has changed.
      this.drop();
    }
    const recording = new BareRecording();
    const [result] = recording.run((given) => fn(given as Tensor), flatten([input]));
    this.#recording = recording;
    return result;
  }

  drop(): void {
    if (this.#recording) native.dropRecording(this.#recording.number);
    this.#recording = undefined;
  }
}
