// Embeds several texts at once, aborts one call, and prints the results. Nothing is closed: it must exit by itself.
import { pipeline } from '@weft-ml/framework/models';

const embed = await pipeline('feature-extraction', process.argv[2]);
const vectors = await Promise.all(['warp', 'and weft', 'a loom'].map((text) => embed(text)));
const aborted = await embed('never', { signal: AbortSignal.abort() }).catch((error) => error.name);
console.log(JSON.stringify([vectors.map((vector) => Array.from(vector, (value) => value.toFixed(4))), aborted]));
