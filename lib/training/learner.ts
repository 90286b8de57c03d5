// One optimizer step from several batches: accumulation, loss scaling, clipping and the schedule.

import { enableGrad, type Tensor } from '../core/index.js';
import { check, type Rule } from '../core/rules.js';
import { shardOptimizer } from '../distributed/sharding.js';
import type { Module } from '../nn/module.js';
import { AdamW, clipGradNorm, GradScaler, LambdaLR, LRScheduler, SequentialLR } from '../optim/index.js';
import type { Optimizer } from '../optim/index.js';
import { cosineFall } from '../optim/schedules.js';
import type { Objective } from './objective.js';
import type { Settings } from './options.js';
import type { Ranks } from './ranks.js';

export interface CountedBatch {
  batch: unknown;
  /** How many terms its mean loss has. */
  count: number;
}

const DECAYS = { linear: (done: number) => 1 - done, cosine: cosineFall, constant: () => 1 };
const aSchedule: Rule = {
  needs: 'a scheduler that steps without a metric',
  accepts: (value) => value instanceof LRScheduler || value instanceof SequentialLR,
};

function defaultOptimizer(model: Module, { lr = 5e-5, weightDecay = 0 }: Settings): Optimizer {
  const trained = model.parameters().filter((param) => param.requiresGrad);
  const groups = [
    { params: trained.filter((param) => param.dims >= 2), weightDecay },
    { params: trained.filter((param) => param.dims < 2), weightDecay: 0 },
  ];
  return new AdamW(
    groups.filter(({ params }) => params.length > 0),
    { lr },
  );
}

/** The named schedules are those of `transformers`. */
function makeSchedule(optimizer: Optimizer, steps: number, { schedule, warmupSteps = 0 }: Settings) {
  if (typeof schedule === 'function')
    return check('Trainer', "schedule's result", schedule(optimizer, steps), aSchedule);
  const warmup = warmupSteps < 1 ? Math.ceil(warmupSteps * steps) : warmupSteps;
  return new LambdaLR(optimizer, (step) =>
    step < warmup ? step / warmup : DECAYS[schedule](Math.min(1, (step - warmup) / Math.max(1, steps - warmup))),
  );
}

export class Learner {
  readonly optimizer: Optimizer;
  readonly scheduler: LRScheduler | SequentialLR;
  readonly scaler: GradScaler;

  constructor(
    readonly objective: Objective,
    readonly ranks: Ranks,
    steps: number,
  ) {
    const { model, settings } = objective;
    this.optimizer = settings.optimizer ?? defaultOptimizer(model, settings);
    const own = new Set<Tensor>(model.parameters());
    if (!this.params.every((param) => own.has(param))) {
      throw new Error("Trainer: the optimizer must train only the model's parameters, or a checkpoint would miss some");
    }
    if (settings.shardOptimizer && ranks.size > 1) shardOptimizer(this.optimizer);
    this.scheduler = makeSchedule(this.optimizer, steps, settings);
    this.scaler = new GradScaler({ enabled: settings.mixedPrecision === 'float16' });
  }

  get params(): Tensor[] {
    return this.optimizer.paramGroups.flatMap((group) => group.params);
  }

  /** Adapters that were put on after the Trainer was made would silently stay as they are. */
  checkCoversModel(): void {
    const { model, settings } = this.objective;
    const known = new Set(this.params);
    const [missed] = model.namedParameters().find(([, param]) => param.requiresGrad && !known.has(param)) ?? [];
    if (settings.optimizer || missed === undefined) return;
    throw new Error(`Trainer.train: ${missed} became trainable after the Trainer was made. Make the Trainer last`);
  }

  /**
   * Adds up the gradients of this rank's `batches`, and gives its part of the step's loss. Each batch weighs by its
   * share of `total`, the count over all ranks, so the result is that of one large batch.
   */
  accumulate(batches: readonly CountedBatch[], total: number): number {
    const { objective, ranks, scaler } = this;
    // A callback may have switched the mode.
    objective.model.train().zeroGrad();
    return enableGrad(() => {
      const losses = batches.map(({ batch, count }, index) => {
        const backward = (): Tensor => {
          const loss = objective.loss(batch);
          // The ranks' gradients are averaged, and their sum is what is wanted.
          scaler.scale(loss.mul((ranks.size * count) / total)).backward();
          return loss.detach();
        };
        return index < batches.length - 1 ? ranks.locally(backward) : backward();
      });
      // A rank that has no batch must still take part in the averaging.
      if (batches.length === 0)
        this.params
          .find((param) => param.requiresGrad)
          ?.mul(0)
          .sum()
          .backward();
      return losses.reduce((sum, loss, index) => sum + (loss.item() * batches[index].count) / total, 0);
    });
  }

  /** Clips the gradients and applies them. Returns their norm from before. */
  update(step: number): number {
    const { optimizer, scaler } = this;
    scaler.unscale_(optimizer);
    const norm = clipGradNorm(this.params, this.objective.settings.maxGradNorm).item();
    if (!Number.isFinite(norm) && !scaler.enabled) {
      throw new Error(
        `Trainer: step ${step} needs finite gradients, got a norm of ${norm}. Check the data, or lower lr`,
      );
    }
    scaler.step(optimizer);
    scaler.update();
    this.objective.model.zeroGrad();
    return norm;
  }
}
