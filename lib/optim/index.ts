export { Adadelta } from './adadelta.js';
export type { AdadeltaSettings } from './adadelta.js';
export { Adafactor } from './adafactor.js';
export type { AdafactorSettings } from './adafactor.js';
export { Adagrad } from './adagrad.js';
export type { AdagradSettings } from './adagrad.js';
export { Adam, AdamW } from './adam.js';
export type { AdamSettings } from './adam.js';
export { AveragedModel, getEmaAvgFn, updateBn } from './averaged-model.js';
export type { AveragedModelOptions, AverageFunction } from './averaged-model.js';
export { clipGradNorm, clipGradValue } from './clip.js';
export { GradScaler } from './grad-scaler.js';
export type { GradScalerOptions } from './grad-scaler.js';
export type { GroupState, ParamState } from './group-state.js';
export { LBFGS } from './lbfgs.js';
export type { LBFGSSettings } from './lbfgs.js';
export { Muon } from './muon.js';
export type { MuonSettings } from './muon.js';
export { OneCycleLR } from './one-cycle.js';
export { Optimizer } from './optimizer.js';
export type { OptimizerDefinition, OptimizerState } from './optimizer.js';
export type { ParamGroup, ParamGroupOptions, Params } from './param-group.js';
export { ReduceLROnPlateau } from './plateau.js';
export { NAdam, RAdam } from './radam.js';
export type { NAdamSettings, RAdamSettings } from './radam.js';
export { RMSprop } from './rmsprop.js';
export type { RMSpropSettings } from './rmsprop.js';
export { LRScheduler, Scheduler } from './scheduler.js';
export type { RateContext, SchedulerDefinition, SchedulerState } from './scheduler.js';
export {
  CosineAnnealingLR,
  CosineAnnealingWarmRestarts,
  ExponentialLR,
  LambdaLR,
  LinearLR,
  MultiStepLR,
  StepLR,
} from './schedules.js';
export { SequentialLR } from './sequential-lr.js';
export { SGD } from './sgd.js';
export type { SGDSettings } from './sgd.js';
