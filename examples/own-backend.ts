// Registers a back end written in TypeScript, checks it against the CPU, and trains an MLP on it to tell two rings apart.
//
//   npx tsx examples/own-backend.ts

import * as ml from '@weft-ml/framework';
import { plainBackend } from './shared/plain-backend.js';

const device = ml.registerBackend('plain', plainBackend);
const { passed, failures } = ml.checkBackend(device);
console.log(`${passed} checks passed, ${failures.length} failed`);
for (const { name, problem } of failures) console.log(`  ${name}: ${problem}`);

ml.setDefaultDevice(device);
ml.manualSeed(0);
const points = ml.randn([256, 2]);
const labels = points.square().sum(1).gt(1.4).to('int64');
const model = new ml.Sequential(new ml.Linear(2, 16), new ml.Tanh(), new ml.Linear(16, 2));
const { accuracy } = ml.train(model, points, labels, { epochs: 30, batchSize: 64, lr: 0.05 });
console.log(`Accuracy ${accuracy.at(-1)!.toFixed(3)}`, ml.backendStats(device));
if (failures.length > 0) process.exitCode = 1;
