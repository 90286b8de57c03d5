// Writes a Llama with random weights and GPT-2's tokenizer as FOLDER/TYPE.gguf. Arguments: CONFIG FOLDER TYPE...

import { join } from 'node:path';
import { manualSeed } from '@weft-ml/framework';
import { AutoModelForCausalLM, loadTokenizer, saveGguf, type SaveGgufOptions } from '@weft-ml/framework/models';

const [config, folder, ...types] = process.argv.slice(2);

void loadTokenizer('distilbert/distilgpt2').then(async (tokenizer) => {
  manualSeed(0);
  const model = AutoModelForCausalLM.fromConfig('llama', JSON.parse(config));
  for (const type of types) await saveGguf(join(folder, `${type}.gguf`), model, tokenizer, { type } as SaveGgufOptions);
});
