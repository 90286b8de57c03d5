// How far a training run is: its step, its evaluations, and the best weights so far.

import { keep, type Tensor } from '../core/index.js';
import { mapTensors } from '../nn/map-tensors.js';
import type { Module } from '../nn/module.js';
import { isPacked, Parameter } from '../nn/parameter.js';
import type { StateDict } from '../nn/state-dict.js';
import type { Objective } from './objective.js';
import type { EvaluationReport, Settings } from './options.js';

export interface RunState {
  seed: number;
  step: number;
  history: EvaluationReport[];
  /** The training losses since the last evaluation. */
  losses: { sum: number; count: number };
  /** The place in `history` of the best evaluation, and the weights that it scored. */
  best?: { index: number; weights: StateDict };
}

export const newRun = (seed: number): RunState => ({ seed, step: 0, history: [], losses: { sum: 0, count: 0 } });

export const isFrozen = (tensor: Tensor | undefined): boolean =>
  tensor instanceof Parameter ? !tensor.requiresGrad : tensor !== undefined && isPacked(tensor);

/** The state that training changes. Without the frozen weights, a checkpoint of adapters is small. */
export function trainedWeights(model: Module): StateDict {
  const tensors = model.savedTensors();
  return Object.fromEntries(Object.entries(model.stateDict()).filter(([key]) => !isFrozen(tensors.get(key))));
}

function copyOfWeights(model: Module): StateDict {
  return mapTensors(trainedWeights(model), (x) => keep(x.device.type === 'cpu' ? x.clone() : x.to('cpu')));
}

/** Adds an evaluation to the history, and keeps the weights if it is the best so far. */
export function recordEvaluation(run: RunState, scores: { epoch: number }, objective: Objective): EvaluationReport {
  const [{ step, losses, history }, { keepBest: name, greaterIsBetter }] = [run, objective.settings];
  const report: EvaluationReport = { step, trainLoss: losses.sum / losses.count, ...scores };
  if (name !== undefined) {
    if (!Object.hasOwn(report, name)) {
      throw new Error(`Trainer: keepBest must be one of ${Object.keys(report).join(', ')}, got '${name}'`);
    }
    const sign = (greaterIsBetter ?? !/(loss|perplexity)$/i.test(name)) ? 1 : -1;
    const toBeat = run.best ? sign * history[run.best.index][name] : -Infinity;
    if (sign * report[name] > toBeat) run.best = { index: history.length, weights: copyOfWeights(objective.model) };
  }
  history.push(report);
  run.losses = { sum: 0, count: 0 };
  return report;
}

export function isFinished({ history, best }: RunState, steps: number, { patience = Infinity }: Settings): boolean {
  return history.at(-1)?.step === steps || history.length - 1 - (best?.index ?? -1) >= patience;
}
