// LSTM and GRU: a loop over layers and directions. The loop over time is one op, in src/ops/recurrent.rs.
import { cat, linear, stack, zeros } from '../core/index.js';
import type { Tensor } from '../core/index.js';
import {
  aTensor,
  check,
  flag,
  formatShape,
  fraction,
  listOf,
  optional,
  readOptions,
  sameShape,
  size,
} from '../core/rules.js';
import { ops } from '../core/tensor.js';
import { applyDropout } from './activations.js';
import { fanInParameter } from './linear.js';
import { Module } from './module.js';
import { LAYER_SCHEMA } from './parameter.js';
import type { LayerOptions, Parameter, WithDefaults } from './parameter.js';

export interface RecurrentOptions extends LayerOptions {
  numLayers?: number;
  bias?: boolean;
  /** Whether the input and output are `[batch, time, features]` rather than `[time, batch, features]`. */
  batchFirst?: boolean;
  /** Dropout between layers. */
  dropout?: number;
  bidirectional?: boolean;
}

/** One layer in one direction. The gates' weights are stacked, so one matmul computes all gates. */
interface CellWeights {
  input: Parameter;
  hidden: Parameter;
  inputBias?: Parameter;
  hiddenBias?: Parameter;
}

/** A stack of recurrent layers. A cell's state is a list of tensors, of which the first is its output. */
export abstract class Recurrent extends Module {
  readonly numLayers: number;
  readonly batchFirst: boolean;
  readonly bidirectional: boolean;
  readonly dropout: number;
  readonly #name: string;
  readonly #kind: 'lstm' | 'gru';
  readonly #layers: CellWeights[][] = [];

  protected constructor(
    name: string,
    gates: number,
    readonly inputSize: number,
    readonly hiddenSize: number,
    options?: RecurrentOptions,
  ) {
    super();
    check(name, 'inputSize', inputSize, size);
    check(name, 'hiddenSize', hiddenSize, size);
    const settings = readOptions<WithDefaults<RecurrentOptions>>(name, options, {
      numLayers: [size, 1],
      bias: [flag, true],
      batchFirst: [flag, false],
      dropout: [fraction, 0],
      bidirectional: [flag, false],
      ...LAYER_SCHEMA,
    });
    this.#name = name;
    this.#kind = gates === 4 ? 'lstm' : 'gru';
    this.numLayers = settings.numLayers;
    this.batchFirst = settings.batchFirst;
    this.bidirectional = settings.bidirectional;
    this.dropout = settings.dropout;

    const directions = this.bidirectional ? ['', '_reverse'] : [''];
    for (let layer = 0; layer < this.numLayers; layer++) {
      const cells = directions.map((direction) => {
        const make = (key: string, ...columns: number[]): Parameter => {
          const parameter = fanInParameter([gates * hiddenSize, ...columns], hiddenSize, settings);
          return this.register(`${key}_l${layer}${direction}`, parameter);
        };
        return {
          input: make('weight_ih', layer === 0 ? inputSize : hiddenSize * directions.length),
          hidden: make('weight_hh', hiddenSize),
          ...(settings.bias && { inputBias: make('bias_ih'), hiddenBias: make('bias_hh') }),
        };
      });
      this.#layers.push(cells);
    }
  }

  /**
   * One time step, given what the input and the previous output each add to the gates. A subclass that overrides it is
   * run a step at a time.
   */
  protected cell(fromInput: Tensor, fromHidden: Tensor, state: Tensor[]): Tensor[] {
    return ops.recurrentStep(this.#kind, fromInput, fromHidden, state);
  }

  /** Runs the whole stack. `initial` has an entry for each part of the state; an undefined one starts at zero. */
  protected run(input: Tensor, initial: readonly (Tensor | undefined)[]): { output: Tensor; state: Tensor[] } {
    const start = this.#startingState(input, initial);
    const swapped = (x: Tensor): Tensor => (this.batchFirst && x.dims === 3 ? x.transpose(0, 1) : x);
    const finals: Tensor[][] = [];
    let x = input;
    this.#layers.forEach((cells, layer) => {
      const layerInput = swapped(layer > 0 ? applyDropout(x, this.dropout, this.training) : x).contiguous();
      const outputs = cells.map((weights, direction) => {
        const state = start.map((part) => part.select(0, finals.length));
        // The input's projection does not depend on the state, so one matmul computes it for all time steps.
        const fromInput = linear(layerInput, weights.input, weights.inputBias);
        const [output, ...final] = this.#overTime(fromInput, state, weights, direction === 1);
        finals.push(final);
        return swapped(output);
      });
      // The op gives views. Joining copies them, which the last layer needs even for one, so that it can be written to.
      x = outputs.length === 1 && layer + 1 < this.numLayers ? outputs[0] : cat(outputs, -1);
    });
    return {
      output: x,
      state: start.map((_, part) =>
        stack(
          finals.map((state) => state[part]),
          0,
        ),
      ),
    };
  }

  /** The outputs for a time-major sequence, followed by the last state. */
  #overTime(fromInput: Tensor, initial: Tensor[], weights: CellWeights, reverse: boolean): Tensor[] {
    const { hidden, hiddenBias } = weights;
    if (this.cell === Recurrent.prototype.cell) {
      return ops.recurrentLayer(this.#kind, fromInput, initial, hidden, hiddenBias, reverse);
    }
    const inOrder = (steps: Tensor[]): Tensor[] => (reverse ? steps.reverse() : steps);
    let state = initial;
    const outputs = inOrder(fromInput.unbind(0)).map((gates) => {
      state = this.cell(gates, linear(state[0], hidden, hiddenBias), state);
      return state[0];
    });
    return [stack(inOrder(outputs), 0), ...state];
  }

  #startingState(input: Tensor, initial: readonly (Tensor | undefined)[]): Tensor[] {
    const shape = check(this.#name, 'the input', input, aTensor).shape;
    const leading = shape.slice(0, -1);
    const [time, ...batch] = this.batchFirst ? leading.reverse() : leading;
    if (!(time > 0) || batch.length > 1 || shape.at(-1) !== this.inputSize) {
      const needs = `[${this.batchFirst ? 'batch, time' : 'time, batch'}, ${this.inputSize}] or [time, ${this.inputSize}]`;
      throw new Error(`${this.#name}: needs an input of ${needs} with at least one step, got ${formatShape(shape)}`);
    }
    const stateShape = [this.numLayers * (this.bidirectional ? 2 : 1), ...batch, this.hiddenSize];
    return initial.map((part) => {
      if (!part) return zeros(stateShape, { device: input.device, dtype: input.dtype });
      if (sameShape(part.shape, stateShape)) return part;
      throw new Error(
        `${this.#name}: needs a state of shape ${formatShape(stateShape)}, got ${formatShape(part.shape)}`,
      );
    });
  }

  protected override extraRepr(): string {
    return `${this.inputSize}, ${this.hiddenSize}, numLayers: ${this.numLayers}`;
  }
}

const lstmState = optional(listOf(aTensor, 2));

/** Long short-term memory. Its state is `[hidden, cell]`, each `[layers × directions, batch, hiddenSize]`. */
export class LSTM extends Recurrent {
  constructor(inputSize: number, hiddenSize: number, options?: RecurrentOptions) {
    super('LSTM', 4, inputSize, hiddenSize, options);
  }

  forward(input: Tensor, state?: readonly [Tensor, Tensor]): { output: Tensor; state: [Tensor, Tensor] } {
    const result = this.run(input, check('LSTM', 'the state', state, lstmState) ?? [undefined, undefined]);
    return { output: result.output, state: [result.state[0], result.state[1]] };
  }
}

/** Gated recurrent unit. Its state is `[layers × directions, batch, hiddenSize]`. */
export class GRU extends Recurrent {
  constructor(inputSize: number, hiddenSize: number, options?: RecurrentOptions) {
    super('GRU', 3, inputSize, hiddenSize, options);
  }

  forward(input: Tensor, state?: Tensor): { output: Tensor; state: Tensor } {
    const result = this.run(input, [check('GRU', 'the state', state, optional(aTensor))]);
    return { output: result.output, state: result.state[0] };
  }
}
