// The `weft` command.

import { doctor } from './doctor.js';

const USAGE = 'Usage: weft doctor    Shows the addon, processor, GPUs and libraries that Weft finds.';

const command = process.argv.slice(2).join(' ');
if (command === 'doctor') {
  process.exitCode = doctor() ? 0 : 1;
} else if (['', 'help', '--help', '-h'].includes(command)) {
  console.log(USAGE);
} else {
  console.error(`weft: there is no command '${command}'\n${USAGE}`);
  process.exitCode = 2;
}
