// Each text encoder and image model under each head, against the fixtures of scripts/fixtures/encoders.py.
import { readdirSync } from 'node:fs';
import { describe } from 'node:test';
import { casePath, testCase } from '../helpers/families.mjs';

for (const name of readdirSync(casePath('encoders'))) describe(name, () => testCase(casePath(`encoders/${name}`)));
