// One time step of each recurrent layer, for loops that you write yourself, such as a decoder with attention.
import { linear } from '../core/index.js';
import type { Tensor } from '../core/index.js';
import { aTensor, check, flag, formatShape, optional, readOptions, size } from '../core/rules.js';
import type { Schema } from '../core/rules.js';
import { ops } from '../core/tensor.js';
import { fanInParameter } from './linear.js';
import { Module } from './module.js';
import { LAYER_SCHEMA } from './parameter.js';
import type { LayerOptions, Parameter, WithDefaults } from './parameter.js';
import { lstmState, nonlinearities, stateOrZeros } from './recurrent.js';
import { snakeCaseKeys } from './state-keys.js';

export interface CellOptions extends LayerOptions {
  bias?: boolean;
}

export interface RNNCellOptions extends CellOptions {
  nonlinearity?: 'tanh' | 'relu';
}

const SCHEMA: Schema<WithDefaults<CellOptions>> = { bias: [flag, true], ...LAYER_SCHEMA };
const keyOf = snakeCaseKeys('weightIh', 'weightHh', 'biasIh', 'biasHh');

/** Takes `[batch, inputSize]` or `[inputSize]`. A state that is left out is zeros. */
export abstract class Cell extends Module {
  weightIh: Parameter;
  weightHh: Parameter;
  biasIh: Parameter | undefined;
  biasHh: Parameter | undefined;

  protected constructor(
    private readonly cellName: string,
    gates: number,
    readonly inputSize: number,
    readonly hiddenSize: number,
    options?: CellOptions,
  ) {
    super();
    check(cellName, 'inputSize', inputSize, size);
    check(cellName, 'hiddenSize', hiddenSize, size);
    const settings = readOptions(cellName, options, SCHEMA);
    const make = (...columns: number[]) => fanInParameter([gates * hiddenSize, ...columns], hiddenSize, settings);
    this.weightIh = make(inputSize);
    this.weightHh = make(hiddenSize);
    if (settings.bias) [this.biasIh, this.biasHh] = [make(), make()];
  }

  /** What the input and the previous output each add to the gates, and the state with its zeros filled in. */
  protected gates(input: Tensor, given: readonly (Tensor | undefined)[]): [Tensor, Tensor, Tensor[]] {
    const { cellName: name, inputSize } = this;
    const { shape } = check(name, 'the input', input, aTensor);
    if (shape.length > 2 || shape.at(-1) !== inputSize) {
      throw new Error(`${name}: needs an input of [batch, ${inputSize}] or [${inputSize}], got ${formatShape(shape)}`);
    }
    const state = given.map((part) =>
      stateOrZeros(name, check(name, 'the state', part, optional(aTensor)), shape.with(-1, this.hiddenSize), input),
    );
    return [linear(input, this.weightIh, this.biasIh), linear(state[0], this.weightHh, this.biasHh), state];
  }

  protected override stateKey(field: string): string {
    return keyOf(field);
  }

  protected override extraRepr(): string {
    return `${this.inputSize}, ${this.hiddenSize}`;
  }
}

/** One step of an `RNN`. It returns the next state. */
export class RNNCell extends Cell {
  readonly nonlinearity: 'tanh' | 'relu';

  constructor(inputSize: number, hiddenSize: number, options?: RNNCellOptions) {
    const schema: Schema<WithDefaults<RNNCellOptions>> = { ...SCHEMA, nonlinearity: [nonlinearities, 'tanh'] };
    const { nonlinearity, ...shared } = readOptions('RNNCell', options, schema);
    super('RNNCell', 1, inputSize, hiddenSize, shared);
    this.nonlinearity = nonlinearity;
  }

  forward(input: Tensor, state?: Tensor): Tensor {
    const [fromInput, fromHidden] = this.gates(input, [state]);
    return fromInput.add(fromHidden)[this.nonlinearity]();
  }
}

/** One step of an `LSTM`. It returns the next `[hidden, cell]`. */
export class LSTMCell extends Cell {
  constructor(inputSize: number, hiddenSize: number, options?: CellOptions) {
    super('LSTMCell', 4, inputSize, hiddenSize, options);
  }

  forward(input: Tensor, state?: readonly [Tensor, Tensor]): [Tensor, Tensor] {
    const given = check('LSTMCell', 'the state', state, lstmState) ?? [undefined, undefined];
    return ops.recurrentStep('lstm', ...this.gates(input, given)) as [Tensor, Tensor];
  }
}

/** One step of a `GRU`. It returns the next state. */
export class GRUCell extends Cell {
  constructor(inputSize: number, hiddenSize: number, options?: CellOptions) {
    super('GRUCell', 3, inputSize, hiddenSize, options);
  }

  forward(input: Tensor, state?: Tensor): Tensor {
    return ops.recurrentStep('gru', ...this.gates(input, [state]))[0];
  }
}
