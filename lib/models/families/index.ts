// The families that come with Weft.

import type { Family } from '../registry.js';
import { BERT } from './bert.js';
import { DISTILBERT } from './distilbert.js';
import { GEMMA3 } from './gemma3.js';
import { GPT2_FAMILY } from './gpt2.js';
import { LLAMA } from './llama.js';
import { MISTRAL } from './mistral.js';
import { MODERNBERT } from './modernbert.js';
import { MPNET } from './mpnet.js';
import { QWEN2, QWEN3 } from './qwen.js';
import { RESNET } from './resnet.js';
import { ROBERTA, XLM_ROBERTA } from './roberta.js';
import { T5_FAMILY } from './t5.js';
import { VIT } from './vit.js';
import { WHISPER } from './whisper.js';

export const FAMILIES = [
  // Text, read in both directions.
  ...[BERT, DISTILBERT, ROBERTA, XLM_ROBERTA, MPNET, MODERNBERT],
  // Text, read from left to right.
  ...[GPT2_FAMILY, LLAMA, MISTRAL, QWEN2, QWEN3, GEMMA3],
  // Encoder-decoders.
  ...[T5_FAMILY, WHISPER],
  // Images.
  ...[VIT, RESNET],
] as unknown as Family[];
