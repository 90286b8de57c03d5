// A line search for a step that meets the strong Wolfe conditions: Nocedal and Wright's algorithms 3.5 and 3.6, with
// the safeguards that PyTorch adds, so that both try the same steps.

/** The function at `step` along the line. */
export interface Probe {
  step: number;
  loss: number;
  slope: number;
}

/** The loss must fall by this share of what the first slope promises, and the slope flatten to this share of it. */
const [DECREASE, CURVATURE] = [1e-4, 0.9];
/** A trial stays this share of the bracket away from its ends, unless that was the first sign of a stall. */
const MARGIN = 0.1;

/** Where the cubic through two probes is lowest, within bounds. It is their middle if the cubic has no minimum. */
function cubicMinimum(a: Probe, b: Probe, least: number, most: number): number {
  const [left, right] = a.step <= b.step ? [a, b] : [b, a];
  const width = right.step - left.step;
  const bend = left.slope + right.slope - (3 * (right.loss - left.loss)) / width;
  const root = Math.sqrt(bend ** 2 - left.slope * right.slope);
  const step = right.step - (width * (right.slope + root - bend)) / (right.slope - left.slope + 2 * root);
  return Number.isNaN(step) ? (least + most) / 2 : Math.min(Math.max(step, least), most);
}

/**
 * Starts at `firstStep` and tries at most `retries` more. It gives up on a bracket narrower than `resolution`.
 * The result is `origin` or one of the probes.
 */
export function strongWolfe<P extends Probe>(
  probe: (step: number) => P,
  origin: P,
  { firstStep, retries, resolution }: { firstStep: number; retries: number; resolution: number },
): P {
  // A loss that is NaN counts as too high, so that the search backs away from it.
  const isTooHigh = ({ step, loss }: P): boolean => !(loss <= origin.loss + DECREASE * step * origin.slope);
  const isFlat = ({ slope }: P): boolean => Math.abs(slope) <= -CURVATURE * origin.slope;
  const byLoss = (a: P, b: P): P[] => (b.loss < a.loss ? [b, a] : [a, b]);

  // Go further and further, until a good step lies between the last two.
  let [before, latest, tries] = [origin, probe(firstStep), 0];
  for (; ; tries++) {
    if (tries >= retries) return byLoss(origin, latest)[0];
    if (isTooHigh(latest) || (tries > 1 && latest.loss >= before.loss)) break;
    if (isFlat(latest)) return latest;
    if (latest.slope >= 0) break;
    const least = latest.step + 0.01 * (latest.step - before.step);
    [before, latest] = [latest, probe(cubicMinimum(before, latest, least, 10 * latest.step))];
  }

  // Narrow that bracket.
  let [best, other] = byLoss(before, latest);
  for (let hasStalled = false; tries < retries && Math.abs(best.step - other.step) >= resolution; tries++) {
    const [least, most] = [Math.min(best.step, other.step), Math.max(best.step, other.step)];
    const wanted = cubicMinimum(best, other, least, most);
    const inside = Math.min(Math.max(wanted, least + MARGIN * (most - least)), most - MARGIN * (most - least));
    hasStalled = inside !== wanted && !hasStalled && least < wanted && wanted < most;
    const trial = probe(hasStalled ? wanted : inside);
    if (isTooHigh(trial) || trial.loss >= best.loss) [best, other] = byLoss(best, trial);
    else if (isFlat(trial)) return trial;
    else [best, other] = [trial, trial.slope * (other.step - best.step) >= 0 ? best : other];
  }
  return best;
}
