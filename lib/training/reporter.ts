// Shows a training run on a progress bar, and logs it for TensorBoard.

import { join } from 'node:path';
import { progress, type Progress, type ProgressOptions } from '../io/progress.js';
import { SummaryWriter } from '../viz/tensorboard.js';
import type { EvaluationReport, StepReport } from './options.js';

export class Reporter {
  readonly #stream: NonNullable<ProgressOptions['stream']>;
  readonly #writer: SummaryWriter | undefined;
  #bar: Progress | undefined;

  constructor(showsProgress: boolean, folder: string | undefined) {
    this.#stream = showsProgress ? process.stderr : { write: () => undefined };
    this.#writer = folder === undefined ? undefined : new SummaryWriter(join(folder, 'runs'));
  }

  say(line: string): void {
    this.#stream.write(`${line}\n`);
  }

  /** Runs `steps` to their end, under a bar. */
  async follow(steps: AsyncIterable<void>, options: ProgressOptions): Promise<void> {
    const bar = (this.#bar = progress(steps, { ...options, stream: this.#stream }));
    for await (const step of bar) void step;
  }

  step({ step, loss, lr, gradNorm }: StepReport): void {
    this.#bar?.show({ loss });
    this.#log('train', step, { loss, lr, gradNorm });
  }

  evaluation(report: EvaluationReport): void {
    const metrics = Object.entries(report).filter(([name]) => !['step', 'epoch', 'trainLoss'].includes(name));
    const shown = metrics.map(([name, value]) => [name === 'loss' ? 'eval loss' : name, value]);
    this.#bar?.show({ loss: report.trainLoss, ...Object.fromEntries(shown) });
    this.#log('eval', report.step, Object.fromEntries(metrics));
  }

  #log(section: string, step: number, values: Record<string, number>): void {
    for (const [name, value] of Object.entries(values)) this.#writer?.addScalar(`${section}/${name}`, value, step);
  }
}
