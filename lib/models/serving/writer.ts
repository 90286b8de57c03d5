// Runs a model that writes a token at a time. Its engine has the requests share steps, and this turns them into text.

import type { Request, RequestOptions } from '../generation/engine.js';
import type { GenerateOptions } from '../generation/options.js';
import type { Tokenizer } from '../text/tokenizer.js';
import type { Adapters } from './adapters.js';
import type { Ticket, Runner } from './ticket.js';
import type { Cut, Written } from './protocol.js';
import { Transcript } from './transcript.js';

/** What is needed of an engine. */
export interface Stepper<Prompt> {
  add(prompt: Prompt, options: RequestOptions): Request;
  /** Gives the requests that it finished. */
  step(): Request[];
  readonly pending: number;
  /** Absent if it has a queue of its own. */
  readonly hasRoom?: boolean;
}

export interface Plan<Prompt> {
  /** They run one after another, as the parts of a long sound do, and their texts are joined. */
  prompts: Prompt[];
  options: GenerateOptions;
  promptTokens: number;
  /** The tokens whose text the new text continues. */
  continues?: readonly number[];
}

export interface WritingTask<Input, Options, Prompt> {
  engine: Stepper<Prompt>;
  tokenizer: Tokenizer;
  adapters: Adapters;
  /** It throws on a bad input. */
  plan(input: Input, options: Options): Plan<Prompt> | Promise<Plan<Prompt>>;
}

export class Writer<Input, Options, Prompt> implements Runner {
  /** What to do when each request has finished. */
  readonly #endings = new Map<Request, () => void>();

  constructor(readonly task: WritingTask<Input, Options, Prompt>) {}

  get hasRoom(): boolean {
    return this.task.engine.hasRoom ?? true;
  }

  get isBusy(): boolean {
    return this.task.engine.pending > 0;
  }

  async add(ticket: Ticket<Input, Options & Cut>): Promise<void> {
    const { stopBefore = [], adapter, ...given } = ticket.options;
    const plan = await this.task.plan(ticket.input, given as Options);
    if (!ticket.isOpen) return;
    const { tokenizer, adapters } = this.task;
    const options = { ...plan.options, adapter: adapters.get(adapter) };
    const transcript = new Transcript(tokenizer, plan.continues, stopBefore, (piece) => ticket.emit(piece));
    this.#write(ticket, { ...plan, options: options.stopStrings ? { ...options, tokenizer } : options }, transcript);
  }

  step(): void {
    for (const request of this.task.engine.step()) this.#endings.get(request)?.();
  }

  /** Starts the first of the plan's prompts. */
  #write(ticket: Ticket<Input, Options>, plan: Plan<Prompt>, transcript: Transcript): void {
    const [prompt, ...later] = plan.prompts;
    const finish = (finishReason: Written['finishReason']): void => {
      transcript.end();
      const { text, tokens: newTokens } = transcript;
      ticket.finish({ text, newTokens, promptTokens: plan.promptTokens, finishReason } satisfies Written);
    };
    const onToken = (token: number): void => {
      transcript.push(token);
      if (transcript.isCut) request.stop();
    };
    // A beam search runs whole inside one step, and its tokens are known only at its end.
    const searches = (plan.options.numBeams ?? 1) > 1;
    const hooks = searches ? { logitsProcessor: () => ticket.throwIfCancelled() } : { onToken };
    const request = this.task.engine.add(prompt, { ...plan.options, ...hooks });

    ticket.onCancel = () => {
      this.#endings.delete(request);
      request.cancel();
    };
    this.#endings.set(request, () => {
      this.#endings.delete(request);
      if (request.finishReason === 'error') return ticket.fail(request.error);
      if (searches) request.tokens.forEach(onToken);
      if (later.length === 0) return finish(request.finishReason as Written['finishReason']);
      try {
        this.#write(ticket, { ...plan, prompts: later }, transcript);
      } catch (error) {
        ticket.fail(error);
      }
    });
  }
}
