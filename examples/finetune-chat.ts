// Teaches a chat model your answers with LoRA, and saves the adapters. Only the assistant's turns are learnt.
//
//   node --import tsx examples/finetune-chat.ts                             chats kept in this repository
//   node --import tsx examples/finetune-chat.ts --chats FILE --ask "..."    your own
//
// Each line of the file is one chat: {"messages": [{"role": "user", "content": "..."}, {"role": "assistant", ...}]}

import { manualSeed, readJsonl } from '@weft-ml/framework';
import { AutoModelForCausalLM, causalLMCollator, encodeChat, loadTokenizer } from '@weft-ml/framework/models';
import { LoRA, Trainer, type ChatMessage } from '@weft-ml/framework/models';
import { readFlags, run } from './shared/command-line.js';
import { holdOut, supportFile, trainAndSave } from './shared/fine-tuning.js';

run(async () => {
  const flags = readFlags({
    chats: supportFile('chats.jsonl'),
    model: 'HuggingFaceTB/SmolLM2-135M-Instruct',
    rank: 8,
    epochs: 4,
    batch: 2,
    tokens: 512,
    lr: 2e-3,
    out: 'out/finetune-chat',
    ask: 'Will my notes work with no wifi?',
  });
  const chats = readJsonl<{ messages: ChatMessage[]; tools?: object[] }>(flags.chats);
  const odd = chats.findIndex((chat) => !Array.isArray(chat?.messages));
  if (odd >= 0) throw new Error(`Chat ${odd + 1} of ${flags.chats} must be an object with an array called "messages"`);

  // Encoding them all first finds a faulty chat before any training is spent.
  const tokenizer = await loadTokenizer(flags.model);
  const encoded = chats.map(({ messages, tools }, index) => {
    try {
      return encodeChat(tokenizer, messages, { tools });
    } catch (cause) {
      throw new Error(`Chat ${index + 1} of ${flags.chats}: ${(cause as Error).message}`, { cause });
    }
  });
  const usable = encoded.filter(({ labels }) => labels.slice(1, flags.tokens).some((label) => label >= 0));
  if (usable.length < chats.length) {
    console.log(`Left out ${chats.length - usable.length} of ${chats.length} chats, whose prompts fill --tokens.`);
  }
  const [trainData, evalData] = holdOut(usable);

  const model = await AutoModelForCausalLM.fromPretrained(flags.model);
  manualSeed(0);
  const lora = new LoRA(model, { rank: flags.rank, alpha: 2 * flags.rank });
  const trainer = new Trainer(model, {
    trainData,
    evalData,
    collate: causalLMCollator(tokenizer, { maxLength: flags.tokens }),
    epochs: flags.epochs,
    batchSize: flags.batch,
    lr: flags.lr,
    warmupSteps: 0.1,
    keepBest: 'perplexity',
    outputDir: flags.out,
  });

  function answer(content: string): string {
    const text = tokenizer.applyChatTemplate([{ role: 'user', content }], { addGenerationPrompt: true });
    const prompt = tokenizer.encode(text, { addSpecialTokens: false });
    const reply = model.generate(prompt, { maxNewTokens: 30, temperature: 0 }).slice(prompt.length);
    return tokenizer.decode(reply, { skipSpecialTokens: true });
  }

  await trainAndSave(trainer, flags.out, ({ best }) => {
    lora.savePretrained(flags.out);
    console.log(`Perplexity on ${evalData.length} held-out chats: ${best?.perplexity.toFixed(2)}`);
    console.log(`Saved to ${flags.out}, which LoRA.fromPretrained and Python's peft load.`);
    console.log(`\n${flags.ask}\nWith the adapters: ${answer(flags.ask)}`);
    lora.remove();
    console.log(`Without them: ${answer(flags.ask)}`);
  });
});
