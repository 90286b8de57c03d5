// One schedule after another, such as a warm-up and then a decay.
import { check, count, listOf, record } from '../core/rules.js';
import type { Rule } from '../core/rules.js';
import type { Optimizer } from './optimizer.js';
import { LRScheduler, Scheduler } from './scheduler.js';
import type { SchedulerState } from './scheduler.js';

const NAME = 'SequentialLR';

export interface SequentialLROptions {
  schedulers: readonly (LRScheduler | SequentialLR)[];
  /** The step at which each scheduler after the first takes over. */
  milestones: readonly number[];
}

interface SequentialState extends SchedulerState {
  schedulers?: SchedulerState[];
}

const aSchedule: Rule = {
  needs: 'a scheduler that steps without a metric',
  accepts: (value) => value instanceof LRScheduler || value instanceof SequentialLR,
};

function checkMilestones(owner: string, milestones: readonly number[], schedulers: number): void {
  if (milestones.length !== schedulers - 1 || milestones.some((step, i) => step < milestones[i - 1])) {
    const got = `${schedulers} schedulers and milestones [${milestones.join(', ')}]`;
    throw new Error(`${owner}: needs one milestone between each two schedulers, in rising order, got ${got}`);
  }
}

/** Runs `schedulers` in turn. Each starts from the optimizer's initial rate. */
export class SequentialLR extends Scheduler<SequentialLROptions> {
  constructor(optimizer: Optimizer, options: SequentialLROptions) {
    const schema = { schedulers: [listOf(aSchedule)], milestones: [listOf(count)] } as const;
    super(optimizer, options, { name: NAME, options: schema });
    const { schedulers, milestones } = this.options;
    checkMilestones(NAME, milestones, schedulers.length);
    const stranger = schedulers.findIndex((scheduler) => scheduler.optimizer !== optimizer);
    if (stranger >= 0) throw new Error(`${NAME}: scheduler ${stranger} belongs to another optimizer`);
    this.restart();
  }

  /** Starts again from the first scheduler. */
  restart(): void {
    this.lastEpoch = 0;
    this.update();
  }

  /** Moves on by one epoch or batch. It cannot jump to an epoch. */
  override step(): void {
    super.step();
  }

  protected update(): void {
    if (this.lastEpoch === 0 || this.options.milestones.includes(this.lastEpoch)) this.#current().restart();
    else this.#current().step();
  }

  #current(): LRScheduler | SequentialLR {
    const { schedulers, milestones } = this.options;
    return schedulers[milestones.filter((milestone) => milestone <= this.lastEpoch).length];
  }

  override stateDict(): SequentialState {
    return { ...super.stateDict(), schedulers: this.options.schedulers.map((scheduler) => scheduler.stateDict()) };
  }

  override checkStateDict(state: SequentialState): void {
    super.checkStateDict(state);
    const [op, { schedulers }] = [`${NAME}.loadStateDict`, this.options];
    const saved = check(op, 'schedulers', state.schedulers as SchedulerState[], listOf(record, schedulers.length));
    checkMilestones(op, state.options.milestones as number[], schedulers.length);
    schedulers.forEach((scheduler, i) => scheduler.checkStateDict(saved[i]));
  }

  override loadStateDict(state: SequentialState): void {
    this.checkStateDict(state);
    super.loadStateDict(state);
    const { schedulers } = this.options;
    // Each one sets the rates as it loads, so the current one goes last.
    for (const scheduler of [...schedulers, this.#current()]) {
      scheduler.loadStateDict((state.schedulers as SchedulerState[])[schedulers.indexOf(scheduler)]);
    }
  }
}
