// The tasks that write: 'text-generation', 'text2text-generation' and 'automatic-speech-recognition'.

import { tensor } from '../../../core/index.js';
import { AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoModelForSpeechSeq2Seq } from '../../auto.js';
import { Engine } from '../../generation/engine.js';
import type { GenerateOptions } from '../../generation/options.js';
import { loadProcessor } from '../../processors/load.js';
import type { Runner } from '../ticket.js';
import type { Setup } from '../protocol.js';
import { Seq2SeqEngine } from '../seq2seq-engine.js';
import type { Prompt, SpeechRecognitionOptions, Text2TextOptions, TextGenerationOptions } from '../types.js';
import { Writer } from '../writer.js';
import { unpack } from './media.js';
import { checkCharacters, loadTextModel, LONG_TEXT } from './texts.js';

/** Gives `maxNewTokens` its default, as far as there is room. Too little room is for the engine to refuse. */
function withLength(options: GenerateOptions, usual: number, room = Infinity): GenerateOptions {
  const { minNewTokens = 0, maxNewTokens = Math.max(Math.min(usual, room), minNewTokens, 1) } = options;
  return { ...options, maxNewTokens };
}

export async function textGeneration(setup: Setup): Promise<Runner> {
  const { task: op, maxBatch, newTokens } = setup;
  const { model, tokenizer, adapters } = await loadTextModel(AutoModelForCausalLM, setup);

  function plan(prompt: Prompt, given: TextGenerationOptions) {
    const { chatTemplate, tools, documents, variables, continueFinalMessage, ...options } = given;
    const template = { chatTemplate, tools, documents, variables, continueFinalMessage };
    const isChat = typeof prompt !== 'string';
    const [stray] = Object.entries(template).find(([, value]) => value !== undefined) ?? [];
    if (stray && !isChat) throw new Error(`${op}: ${stray} is for a conversation, got a string`);

    const addGenerationPrompt = !continueFinalMessage;
    const text = isChat ? tokenizer.applyChatTemplate(prompt, { ...template, addGenerationPrompt }) : prompt;
    checkCharacters(op, text, Math.max(model.contextLength, options.slidingWindow ? LONG_TEXT : 0));
    const ids = tokenizer.encode(text, { addSpecialTokens: !isChat });
    if (ids.length === 0) throw new Error(`${op}: needs a prompt of at least one token, got none`);
    const room = options.slidingWindow ? Infinity : model.contextLength - ids.length;
    if (room < 1) {
      const got = `${model.contextLength} tokens at most, the new ones included, got ${ids.length}`;
      throw new Error(`${op}: the prompt is too long: the model reads ${got}`);
    }
    const continues = isChat && addGenerationPrompt ? undefined : ids;
    return { prompts: [ids], options: withLength(options, newTokens, room), promptTokens: ids.length, continues };
  }

  return new Writer({ engine: new Engine(model, { maxBatch }), tokenizer, adapters, plan });
}

export async function text2TextGeneration(setup: Setup): Promise<Runner> {
  const { model, tokenizer, reader, adapters } = await loadTextModel(AutoModelForSeq2SeqLM, setup);

  function plan(text: string, { truncation, ...options }: Text2TextOptions) {
    const ids = reader.readIds(text, { truncation });
    const prompts = [tensor([ids], { dtype: 'int64' })];
    return { prompts, options: withLength(options, setup.newTokens), promptTokens: ids.length };
  }

  return new Writer({ engine: new Seq2SeqEngine(model, adapters, setup.maxBatch), tokenizer, adapters, plan });
}

export async function speechRecognition(setup: Setup): Promise<Runner> {
  const { model, tokenizer, adapters } = await loadTextModel(AutoModelForSpeechSeq2Seq, setup);
  const processor = await loadProcessor(setup.source, { revision: setup.options.revision });

  async function plan(sound: unknown, { sampleRate, longAudio, ...options }: SpeechRecognitionOptions) {
    const features = await processor([unpack(sound)], { sampleRate, longAudio });
    return { prompts: features.split(1), options, promptTokens: 0 };
  }

  return new Writer({ engine: new Seq2SeqEngine(model, adapters, setup.maxBatch), tokenizer, adapters, plan });
}
