// The model that `weft serve` serves: its names, and the workers that run it.

import { describeValue } from '../../core/options.js';
import { errorIn } from '../../io/checks.js';
import type { PipelineOptions, PipelineTask } from '../../models/index.js';
import { isGguf } from '../../models/gguf/source.js';
import { connect } from '../../models/pipeline.js';
import type { Connection } from '../../models/serving/connection.js';
import { Source } from '../../models/source.js';
import { Refusal } from './refusal.js';

/** The length of a reply where a request sets none. A model that repeats itself would fill the whole context. */
const NEW_TOKENS = 4096;

async function taskOf(name: string, revision: string | undefined): Promise<PipelineTask> {
  if (isGguf(name)) return 'text-generation';
  try {
    const source = new Source('weft serve', name, revision);
    if ((await source.firstOf(['config.json', 'adapter_config.json'])) !== 'config.json') {
      throw new Error('it holds LoRA adapters and no model. Serve their base model, with --adapter NAME=SOURCE');
    }
    const { architectures, model_type } = await source.json('config.json');
    if (await source.optionalPath('modules.json')) return 'feature-extraction';
    if (/ForCausalLM|LMHeadModel/.test(String(architectures))) return 'text-generation';
    return model_type === 't5' ? 'text2text-generation' : 'feature-extraction';
  } catch (cause) {
    throw errorIn(name, cause);
  }
}

export class ServedModel {
  readonly created = Math.floor(Date.now() / 1000);
  readonly #main: Connection;
  readonly #options: PipelineOptions;
  #embedder: Promise<Connection> | undefined;

  private constructor(
    readonly name: string,
    main: Connection,
    options: PipelineOptions,
  ) {
    [this.#main, this.#options] = [main, options];
  }

  static async load(name: string, source: string, options: PipelineOptions): Promise<ServedModel> {
    const task = await taskOf(source, options.revision);
    return new ServedModel(name, await connect(task, source, options, NEW_TOKENS), options);
  }

  /** Its own, and those of its adapters. */
  get names(): string[] {
    return [this.name, ...Object.keys(this.#main.setup.adapters)];
  }

  /** The adapters that a request's `model` stands for, if any. */
  adapterFor(model = this.name): string | undefined {
    if (this.names.includes(model)) return model === this.name ? undefined : model;
    const message = `There is no model ${describeValue(model)}. This server has: ${this.names.join(', ')}`;
    throw new Refusal(404, message, { param: 'model', code: 'model_not_found' });
  }

  writer(forChat: boolean): Connection {
    const { task } = this.#main.setup;
    if (task === 'text-generation' || (task === 'text2text-generation' && !forChat)) return this.#main;
    throw this.#cannot(forChat ? 'chat' : 'write');
  }

  /** A language model is loaded a second time for this, without its adapters, when it is first asked. */
  async embedder(adapter: string | undefined): Promise<Connection> {
    const { task, source } = this.#main.setup;
    if (task === 'feature-extraction') return this.#main;
    if (task !== 'text-generation' || adapter !== undefined) throw this.#cannot('embed', adapter);
    this.#embedder ??= connect('feature-extraction', source, { ...this.#options, adapters: {} }).catch(
      (error: Error) => {
        this.#embedder = undefined;
        throw new Refusal(400, `The model ${describeValue(this.name)} cannot embed: ${error.message}`, {
          param: 'model',
        });
      },
    );
    return this.#embedder;
  }

  #cannot(verb: string, name = this.name): Refusal {
    const path = this.#main.setup.task === 'feature-extraction' ? 'embeddings' : 'completions';
    return new Refusal(400, `The model ${describeValue(name)} cannot ${verb}. Use it at /v1/${path}`, {
      param: 'model',
    });
  }
}
