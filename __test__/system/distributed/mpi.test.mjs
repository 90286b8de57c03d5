// Jobs under both MPIs. They need Debian's mpich and openmpi-bin.
import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { loadCheckpoint } from '@weft-ml/framework';
import { scratchFolder } from '../../helpers/files.mjs';
import { assertLikeAlone, LAUNCHERS, runJob, start, torchrunSettings, WAYS } from './jobs.mjs';

const LIBRARIES = { MPICH: 'libmpich.so.12', 'Open MPI': 'libmpi.so.40' };
const alone = (await runJob([], 'train')).findings(0);

function assertCollectives({ otherModel, otherShape, ...found }, rank, size) {
  const total = (size * (size + 1)) / 2;
  assert.deepEqual(found, {
    place: [rank, size, rank],
    reduced: [total, total / size, size === 3 ? 6 : size, size, 1],
    signed: [-1, size - 2],
    dtypes: Array(4).fill(size),
    view: Array(2).fill([rank, size - 1]),
    gathered: Array.from({ length: size }, (_, from) => [from === 0, true, false]),
    barrier: 'passed',
  });
  if (size === 1) return;
  assert.match(otherModel, /rank 0 has '0\.weight' \(float32 \[3, 2\].* rank 1 has '0\.weight' \(float32 \[4, 2\]/);
  assert.match(otherShape, /^allReduce: every rank must make the same call, but rank 0 .*\[1\] and rank 1 .*\[2\]/);
}

test('started alone, a script is a group of one', () => assertCollectives(alone.collectives, 0, 1));

for (const [name, launcher] of Object.entries(LAUNCHERS)) {
  for (const size of [2, 3]) {
    test(`${size} ranks under ${name} train as one process does, and ${5 - size} resume from them`, async () => {
      const job = await runJob(launcher(size), 'train');
      for (let rank = 0; rank < size; rank++) {
        for (const way of WAYS) assertLikeAlone(job.findings(rank)[way], alone[way], way);
        assert.deepEqual(job.findings(rank).libraries, [LIBRARIES[name]]);
        assertCollectives(job.findings(rank).collectives, rank, size);
      }
      for (const others of [launcher(5 - size), []]) {
        assertLikeAlone((await runJob(others, 'resume', { folder: job.folder })).findings(0), alone.plain, 'resumed');
      }
    });
  }

  const faults = {
    killed: /signal 9|EXIT CODE: 9|Killed|a rank has died/,
    throws: /add: shapes must match[^]*|rank 1 failed with exit code 1/,
    leaves: /backward: every rank must make the same call, but .* rank 1 has ended/,
    stuck: /backward: the other ranks did not answer within 3 s/,
  };
  for (const [fault, message] of Object.entries(faults)) {
    test(`under ${name}, a rank that fails (${fault}) ends the job, and the checkpoint is whole`, async () => {
      const { status, output, folder } = await runJob(launcher(2), fault);
      assert.notEqual(status, 0);
      assert.match(output, message);
      assert.ok(loadCheckpoint(join(folder, 'checkpoint.safetensors'), {}).step >= 2);
    });
  }

  test(`the character-level GPT runs under ${name}`, async () => {
    const out = scratchFolder();
    const example = ['--import', 'tsx', 'examples/char-gpt.ts', '--steps', 8, '--characters', 10, '--out', out];
    const { status, output } = await start([...launcher(2), process.execPath, ...example]);
    assert.equal(status, 0, output);
    assert.equal(output.match(/Saved to/g).length, 1);
    assert.ok(existsSync(join(out, 'model.safetensors')));
  });
}

for (const [how, launcher, settings] of [
  ['with -pmi-port', ['mpirun.mpich', '-pmi-port', '-n', 2]],
  ["with -pmi-port inside a scheduler's step", ['mpirun.mpich', '-pmi-port', '-n', 2], { SLURM_STEP_NUM_TASKS: 1 }],
  ['by PMIx alone', [...LAUNCHERS['Open MPI'](2), 'env', '-u', 'OMPI_COMM_WORLD_SIZE', '-u', 'OMPI_COMM_WORLD_RANK']],
  ["over a container's WORLD_SIZE of 1", LAUNCHERS.MPICH(2), (await torchrunSettings(1))[0]],
]) {
  test(`ranks that are started ${how} make one group`, async () => {
    const job = await runJob(launcher, 'collectives', { settings });
    for (const rank of [0, 1]) assertCollectives(job.findings(rank), rank, 2);
  });
}

test('a missing library is named', async () => {
  const { output } = await runJob(LAUNCHERS.MPICH(1), 'meet', { settings: { WEFT_MPI_LIBRARY: 'libabsent.so' } });
  assert.match(output, /initProcessGroup: .* library is missing \(tried libabsent\.so\)/);
});

test('tasks that MPI cannot see each other from are refused, rather than left to train alone', async () => {
  for (const variables of [
    { SLURM_STEP_NUM_TASKS: 2 },
    { MV2_COMM_WORLD_SIZE: 2 },
    { PMI_RANK: 1 },
    { PMI_ID: 0, MPI_LOCALNRANKS: 2 },
    { PMIX_RANK: 1 },
    { PALS_RANKID: 1 },
    { ALPS_APP_PE: 1 },
  ]) {
    const { output } = await runJob([], 'meet', { settings: { ...variables, WEFT_MPI_LIBRARY: LIBRARIES.MPICH } });
    assert.match(output, /the launcher started (at least )?2 ranks, but the MPI library found 1/);
  }
  const { output } = await runJob([], 'meet', { settings: { RANK: 1, MASTER_ADDR: '127.0.0.1' } });
  assert.match(output, /WORLD_SIZE must be a whole number/);
});

test("ranks with torchrun's variables meet, and say that the CPU's tensors need MPI", async () => {
  const jobs = await Promise.all((await torchrunSettings(3)).map((settings) => runJob([], 'meet', { settings })));
  jobs.forEach((job, rank) => {
    const { place, barrier, tensor } = job.findings(rank);
    assert.deepEqual([place, barrier], [[rank, 3, rank], 'passed']);
    assert.match(tensor, /^allReduce: tensors on cpu travel by MPI/);
  });
});

test('at a rendezvous, a rank that has ended is noticed at once', async () => {
  const jobs = await Promise.all((await torchrunSettings(3)).map((settings) => runJob([], 'abandoned', { settings })));
  assert.match(jobs[0].findings(0), /^barrier: rank 1 has ended/);
  assert.match(jobs[2].findings(2), /^barrier: rank 0 has ended, or has lost another rank/);
});
