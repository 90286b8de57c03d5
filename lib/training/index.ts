export { train, type TrainHistory, type TrainOptions } from './train.js';
export type { EvaluationReport, Metrics, StepReport, TrainerOptions } from './options.js';
export { Trainer, type TrainerResult, type TrainerRunOptions } from './trainer.js';
