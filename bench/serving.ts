// What sharing steps gains a pipeline, and how long the program's event loop waits meanwhile.

import { monitorEventLoopDelay } from 'node:perf_hooks';
import { pipeline, type PipelineOptions } from '@weft-ml/framework/models';
import { table, threeDigits, times } from './markdown.js';

const [WRITER, ENCODER] = ['distilbert/distilgpt2', 'sentence-transformers/all-MiniLM-L6-v2'];
const PROMPTS = ['The old loom', 'In the morning, the weaver went to', 'Wool is', 'A list of things to mend:'];
const NEW_TOKENS = 64;
const WORDS = 'the shuttle carries a blue thread across while she counts every row of her cloth'.split(' ');
const TICK_MS = 1;

/** Texts of 4 words or more, whose lengths are in no order. */
function textsOfUpTo(words: number): string[] {
  return Array.from({ length: 256 }, (_, text) =>
    Array.from({ length: 4 + ((text * 37) % (words - 3)) }, (_, i) => WORDS[(text + i) % WORDS.length]).join(' '),
  );
}

async function inTurn<Result>(inputs: string[], call: (input: string) => Promise<Result>): Promise<Result[]> {
  const results = [];
  for (const input of inputs) results.push(await call(input));
  return results;
}

/** The fastest of `repeats` runs of each way, which take turns after a run that is not timed. */
async function race<Result>(repeats: number, ways: (() => Promise<Result>)[]) {
  const best = ways.map(() => ({ seconds: Infinity, result: undefined as Result }));
  for (let turn = 0; turn <= repeats; turn++) {
    for (const [index, way] of ways.entries()) {
      const [began, result] = [performance.now(), await way()];
      const seconds = (performance.now() - began) / 1000;
      if (turn > 0 && seconds < best[index].seconds) best[index] = { seconds, result };
    }
  }
  return best;
}

/** Runs `work`, and adds the event loop's delay at the 99th percentile, and its longest, to the row that it gives. */
async function withDelay(work: () => Promise<(string | number)[]>): Promise<(string | number)[]> {
  const delays = monitorEventLoopDelay({ resolution: TICK_MS });
  delays.enable();
  const row = await work();
  delays.disable();
  return [...row, ...[delays.percentile(99), delays.max].map((ns) => (ns / 1e6).toFixed(1))];
}

async function writing(repeats: number, options: PipelineOptions): Promise<(string | number)[]> {
  const generator = await pipeline('text-generation', WRITER, options);
  const write = (prompt: string) => generator(prompt, { maxNewTokens: NEW_TOKENS, eosTokenId: null });
  const [alone, together] = await race(repeats, [() => inTurn(PROMPTS, write), () => Promise.all(PROMPTS.map(write))]);
  await generator.close();
  const rates = [alone, together].map(({ seconds }) => threeDigits((PROMPTS.length * NEW_TOKENS) / seconds));
  const same = PROMPTS.filter((_, i) => alone.result[i] === together.result[i]).length;
  const name = `distilgpt2, ${options.quantize ?? 'float32'}`;
  return [name, times(alone.seconds / together.seconds), ...rates, `${same} of ${PROMPTS.length}`];
}

async function encoding(repeats: number, options: PipelineOptions): Promise<(string | number)[]> {
  const encoder = await pipeline('feature-extraction', ENCODER, options);
  const embed = (text: string) => encoder(text);
  const row = [`MiniLM, ${options.quantize ?? 'float32'}`];
  for (const texts of [textsOfUpTo(12), textsOfUpTo(99)]) {
    const ways = [() => inTurn(texts, embed), () => Promise.all(texts.map(embed))];
    const [alone, together] = (await race(repeats, ways)).map(({ seconds }) => texts.length / seconds);
    row.push(`${times(together / alone)}: ${threeDigits(alone)} to ${threeDigits(together)}`);
  }
  await encoder.close();
  return row;
}

async function main(repeats: number): Promise<void> {
  const delay = ['Loop delay, 99%, ms', 'Longest, ms'];
  const parts = [
    [writing, ['Generation', 'Four at once, over one', 'One, tokens/s', 'Four, tokens/s', 'Same text', ...delay]],
    [encoding, ['Texts a second, in turn to all at once', '4 to 12 words', '4 to 99 words', ...delay]],
  ] as const;
  for (const [measure, header] of parts) {
    const rows = [];
    for (const options of [{}, { quantize: 'int8' }] as const)
      rows.push(await withDelay(() => measure(repeats, options)));
    console.log(`${table([...header], rows)}\n`);
  }
}

void main(Number(process.argv[2] ?? 2));
