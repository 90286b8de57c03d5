export { Adagrad } from './adagrad.js';
export type { AdagradSettings } from './adagrad.js';
export { Adam, AdamW } from './adam.js';
export type { AdamSettings } from './adam.js';
export { clipGradNorm, clipGradValue } from './clip.js';
export { GradScaler } from './grad-scaler.js';
export type { GradScalerOptions } from './grad-scaler.js';
export type { GroupState, ParamState } from './group-state.js';
export { Muon } from './muon.js';
export type { MuonSettings } from './muon.js';
export { OneCycleLR } from './one-cycle.js';
export { Optimizer } from './optimizer.js';
export type { OptimizerDefinition, OptimizerState } from './optimizer.js';
export type { ParamGroup, ParamGroupOptions, Params } from './param-group.js';
export { ReduceLROnPlateau } from './plateau.js';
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
