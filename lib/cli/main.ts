// The `weft` command.

import { doctor } from './doctor.js';

const USAGE = `Usage: weft doctor          Shows the addon, processor, GPUs and libraries that Weft finds.
       weft doctor --test   Also checks each family of kernels on the GPU against the CPU, in about a minute.
       weft serve SOURCE    Answers OpenAI's API with a model. \`weft serve --help\` lists its options.`;

const words = process.argv.slice(2);
const command = words.join(' ');
if (command === 'doctor') {
  process.exitCode = doctor() ? 0 : 1;
} else if (command === 'doctor --test') {
  process.exitCode = 1;
  if (doctor())
    void import('./self-test.js').then(async ({ selfTest }) => (process.exitCode = (await selfTest()) ? 0 : 1));
} else if (words[0] === 'serve') {
  // It loads the whole package, which `doctor` must do without.
  import('./serve.js')
    .then(({ serve }) => serve(words.slice(1)))
    .catch((error: Error) => {
      console.error(`weft serve: ${error.message}`);
      process.exit(1);
    });
} else if (['', 'help', '--help', '-h'].includes(command)) {
  console.log(USAGE);
} else {
  console.error(`weft: there is no command '${command}'\n${USAGE}`);
  process.exitCode = 2;
}
