// The families that come with Weft.

import type { Family } from '../registry.js';
import { BERT } from './bert.js';
import { DISTILBERT } from './distilbert.js';
import { MODERNBERT } from './modernbert.js';
import { MPNET } from './mpnet.js';
import { RESNET } from './resnet.js';
import { ROBERTA, XLM_ROBERTA } from './roberta.js';
import { VIT } from './vit.js';

export const FAMILIES = [
  // Text, read in both directions.
  ...[BERT, DISTILBERT, ROBERTA, XLM_ROBERTA, MPNET, MODERNBERT],
  // Images.
  ...[VIT, RESNET],
] as unknown as Family[];
