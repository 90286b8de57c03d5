// 'question-answering': the spans of a context that most likely answer a question.

import { tensor, type Tensor } from '../../../core/index.js';
import { AutoModelForQuestionAnswering } from '../../auto.js';
import { Batcher, type BatchTask } from '../batcher.js';
import type { Runner } from '../ticket.js';
import type { Setup } from '../protocol.js';
import type { Answer, QuestionAnsweringOptions } from '../types.js';
import { batchOf, checkCharacters, loadTextModel, LONG_TEXT, unpadded } from './texts.js';
import type { TextReader, TextRow } from './texts.js';

/** The most tokens that a window repeats of the one before, so that an answer on the edge is whole in one of them. */
const OVERLAP = 128;

interface Window extends TextRow {
  /** Its best, from its `[length, 2]` logits. */
  answers(logits: Tensor): Answer[];
}

export async function questionAnswering(setup: Setup): Promise<Runner> {
  const { model, tokenizer, reader, adapters } = await loadTextModel(AutoModelForQuestionAnswering, setup);
  const task: BatchTask<[string, string], QuestionAnsweringOptions, Window, Answer[]> = {
    read: ([question, context], { topK, maxAnswerLen }) => ({
      rows: windowsOf(reader, question, context).map((row) => ({
        ...row,
        answers: (logits) => bestOf(answersIn(context, row, logits, maxAnswerLen!), topK!),
      })),
      finish: (found) => bestOf(found.flat(), topK!),
    }),
    run(rows) {
      const logits = model.forward(...batchOf(model, tokenizer, rows));
      return unpadded(logits, rows).map((own, row) => rows[row].answers(own));
    },
  };
  return new Batcher(task, adapters, setup.maxBatch);
}

function windowsOf({ op, tokenizer, limit }: TextReader, question: string, context: string): TextRow[] {
  const asked = tokenizer.encode(checkCharacters(op, question, limit), { textPair: '' }).length;
  if (asked >= limit) {
    throw new Error(`${op}: the question is too long: the model reads ${limit} tokens with the context, got ${asked}`);
  }
  const windows = tokenizer.encodeWindows(question, {
    textPair: checkCharacters(op, context, LONG_TEXT),
    truncation: 'onlySecond',
    maxLength: limit,
    stride: Math.min(OVERLAP, (limit - asked) >> 1),
  });
  if (!windows[0].sequenceIds.includes(1)) throw new Error(`${op}: needs a context of at least one token, got none`);
  return windows.map((window) => ({ ...window, length: window.inputIds.length }));
}

/** Every short span of a window's context. Its score is the chance of its first token times that of its last. */
function answersIn(context: string, { sequenceIds, offsets }: TextRow, logits: Tensor, longest: number): Answer[] {
  // The first token keeps its share, which is how some models say that a window has no answer.
  const counts = tensor(
    sequenceIds.map((sequence, place) => [sequence === 1 || place === 0]),
    { device: 'cpu' },
  );
  const chances = logits.where(counts, -Infinity).softmax(0).toArray() as number[][];
  const [from, to] = [sequenceIds.indexOf(1), sequenceIds.lastIndexOf(1) + 1];
  const answers: Answer[] = [];
  for (let first = from; first < to; first++) {
    for (let last = first; last < Math.min(first + longest, to); last++) {
      const end = offsets[last][1];
      // Some tokens cover the space before their word.
      const answer = context.slice(offsets[first][0], end).trimStart();
      answers.push({ answer, score: chances[first][0] * chances[last][1], start: end - answer.length, end });
    }
  }
  return answers;
}

/** Two windows may hold the same span, which then counts once. */
function bestOf(answers: Answer[], count: number): Answer[] {
  const kept = new Map<string, Answer>();
  for (const answer of answers.sort((a, b) => b.score - a.score)) {
    const span = `${answer.start} ${answer.end}`;
    if (!kept.has(span) && kept.set(span, answer).size === count) break;
  }
  return [...kept.values()];
}
