// The models that are a backbone under a head. A family names the head's layers; running and scoring them is here.

import { Tensor, type Index, type TensorData } from '../core/index.js';
import { asIndex } from '../core/ops/indexing.js';
import { tracing } from '../core/tracing.js';
import { IGNORED_LABEL } from '../core/rules.js';
import type { Json } from './config.js';
import { prefixOf, type AnyConfig, type Configured, type ModelFormat, type Settings, type Task } from './format.js';
import { writeLabels, type ProblemType } from './labels.js';
import { runChain, stepsOf, type Layers } from './layers.js';
import { answerLoss, classificationLoss, guessProblem, readLabelIds } from './losses.js';
import { placesOf, PretrainedModel, type Backbone, type ModelInputs } from './model.js';
import { keepInFloat } from './quantization/policy.js';
import { vocabularyLoss } from './vocabulary-loss.js';

export type HeadTask = Exclude<Task, 'base' | 'causalLM' | 'seq2SeqLM' | 'speechSeq2Seq'>;

/** A family's parts. `B` is the class of its backbone. */
export interface ModelParts<Config = AnyConfig, B extends Backbone = Backbone> extends ModelFormat<Config> {
  backbone(config: Configured<Config>, task: Task): B;
  /** Each head's layers in the order that they run, by their keys in the weights. */
  heads?: Partial<Record<HeadTask, (config: Configured<Config>, backbone: B) => Layers>>;
}

/** A backbone alone, which `AutoModel` gives. */
export class BaseModel<Config = AnyConfig> extends PretrainedModel<Config> {
  baseModel: Backbone;

  constructor(parts: ModelParts<Config>, config?: Settings<Config>) {
    super(parts, 'base', config);
    this.baseModel = parts.backbone(this.config, 'base');
  }

  /** The last hidden state. */
  forward(input: Index, inputs?: ModelInputs): Tensor {
    return this.baseModel.forward(input, inputs);
  }

  protected override stateKey(field: string): string {
    return field === 'baseModel' ? '' : field;
  }
}

export abstract class ModelWithHead<Config = AnyConfig> extends PretrainedModel<Config> {
  /** The backbone. Freeze it to train the head alone. */
  baseModel: Backbone;
  /** The head's layers, by their keys. */
  head: Layers;
  readonly #prefix: string;

  constructor(parts: ModelParts<Config>, task: HeadTask, config?: Settings<Config>) {
    super(parts, task, config);
    this.#prefix = prefixOf(parts, task);
    this.baseModel = parts.backbone(this.config, task);
    this.head = parts.heads![task]!(this.config, this.baseModel);
    if (task !== 'maskedLM') stepsOf(this.head).forEach(keepInFloat);
  }

  /** The logits of each token. */
  forward(input: Index, inputs?: ModelInputs): Tensor {
    return runChain(this.head, this.baseModel.forward(input, inputs));
  }

  protected override stateKey(field: string): string {
    return field === 'baseModel' ? this.#prefix : field === 'head' ? '' : field;
  }

  protected override configJson(): Json {
    return { ...super.configJson(), ...(this.task !== 'maskedLM' && writeLabels(this.config)) };
  }
}

/** Gives a whole text or image a class, several classes, or numbers. */
export class Classifier<Config = AnyConfig> extends ModelWithHead<Config> {
  #guessed: ProblemType | null = null;

  /** `config.problemType`, or else what the labels of the latest `loss` showed. It is saved with the model. */
  get problemType(): ProblemType | null {
    return this.config.problemType ?? this.#guessed;
  }

  /** `[batch, numLabels]` logits. */
  override forward(input: Index, inputs?: ModelInputs): Tensor {
    return runChain(this.head, this.baseModel.pooled(input, inputs));
  }

  /** `labels` has a class for each input, a row of 0s and 1s for each, or with one output a number for each. */
  loss(input: Index, labels: TensorData, inputs?: ModelInputs): Tensor {
    const logits = this.forward(input, inputs);
    const problem = this.config.problemType ?? guessProblem(logits, labels);
    const loss = classificationLoss(`${this.architecture}.loss`, logits, labels, problem);
    this.#guessed = problem;
    return loss;
  }

  protected override configJson(): Json {
    return { ...super.configJson(), problem_type: this.problemType ?? undefined };
  }
}

/** Gives each token a class. For a masked language model, the classes are the vocabulary. */
export class TokenClassifier<Config = AnyConfig> extends ModelWithHead<Config> {
  /** `labels` is `[batch, time]`, with -100 for the tokens that do not count. */
  loss(input: Index, labels: Index, inputs?: ModelInputs): Tensor {
    const op = `${this.architecture}.loss`;
    const ids = input instanceof Tensor ? input : asIndex(op, input, this.parameters()[0]);
    // `compile` cannot follow shapes that depend on values. An input that is no ids fails in `forward`.
    if (tracing.current || !(ids instanceof Tensor)) {
      const features = this.baseModel.forward(input, inputs);
      return this.#lossOf(op, features, readLabelIds(op, labels, features.shape.slice(0, -1), features));
    }
    // A masked language model has a label for one token in seven, and its head is its widest layer by far.
    const targets = readLabelIds(op, labels, ids.shape, ids);
    const counts = targets.ne(IGNORED_LABEL);
    const features = this.baseModel.tokens(ids, counts, inputs);
    return this.#lossOf(op, features, targets.flatten().indexSelect(0, placesOf(counts)));
  }

  #lossOf(op: string, features: Tensor, labels: Tensor): Tensor {
    const layers = stepsOf(this.head);
    const hidden = layers.slice(0, -1).reduce((x, layer) => layer.forward(x), features);
    return vocabularyLoss(op, layers[layers.length - 1], hidden, labels);
  }
}

/** Finds an answer in a text. Its `[batch, time, 2]` logits score each token as the answer's first, and as its last. */
export class QuestionAnswerer<Config = AnyConfig> extends ModelWithHead<Config> {
  constructor(parts: ModelParts<Config>, config?: Settings<Config>) {
    super(parts, 'questionAnswering', config);
    const { numLabels } = this.config;
    if (numLabels !== 2) throw new Error(`${this.architecture}: numLabels must be 2, got ${numLabels}`);
  }

  /** `labels` is `[batch, 2]`: the places of each answer's first and last token. */
  loss(input: Index, labels: Index, inputs?: ModelInputs): Tensor {
    return answerLoss(`${this.architecture}.loss`, this.forward(input, inputs), labels);
  }
}
