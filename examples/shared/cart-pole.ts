// A pole balanced on a cart, with the equations and constants of Barto, Sutton and Anderson (1983).

const [GRAVITY, CART_MASS, POLE_MASS, HALF_LENGTH, FORCE, TICK] = [9.8, 1, 0.1, 0.5, 10, 0.02];
const [TRACK_END, STEEPEST] = [2.4, (12 * Math.PI) / 180];
export const LONGEST_EPISODE = 500;

/** The cart's place and speed, and the pole's angle and its rate. */
export type State = [number, number, number, number];

/** Pushes the cart left for 0, and right for 1. */
export function advance([place, speed, angle, rate]: State, action: number): State {
  const [mass, sin, cos] = [CART_MASS + POLE_MASS, Math.sin(angle), Math.cos(angle)];
  const push = ((action === 1 ? FORCE : -FORCE) + POLE_MASS * HALF_LENGTH * rate ** 2 * sin) / mass;
  const turning = (GRAVITY * sin - cos * push) / (HALF_LENGTH * (4 / 3 - (POLE_MASS * cos ** 2) / mass));
  const speeding = push - (POLE_MASS * HALF_LENGTH * turning * cos) / mass;
  return [place + TICK * speed, speed + TICK * speeding, angle + TICK * rate, rate + TICK * turning];
}

export function hasFallen([place, , angle]: State): boolean {
  return Math.abs(place) > TRACK_END || Math.abs(angle) > STEEPEST;
}

/** An SVG that plays an episode in real time, over and over. */
export function animate(states: State[]): string {
  const play = (type: string, value: (state: State) => number): string =>
    `<animateTransform attributeName="transform" type="${type}" dur="${states.length * TICK}s" repeatCount="indefinite"` +
    ` values="${states.map((state) => value(state).toFixed(1)).join(';')}"/>`;
  return `<svg xmlns="http://www.w3.org/2000/svg" width="640" height="240" viewBox="-320 -180 640 240">
<rect x="-320" y="-180" width="640" height="240" fill="#fff"/>
<path d="M-288 12v20h576v-20" fill="none" stroke="#94a3b8" stroke-width="2"/>
<text x="-300" y="-152" font-family="sans-serif" font-size="15" font-weight="bold" fill="#1f2937">Balanced for ${states.length} steps</text>
<g>${play('translate', ([place]) => 120 * place)}
<rect x="-36" y="-6" width="72" height="28" rx="5" fill="#2563eb"/>
<circle cx="-20" cy="24" r="7" fill="#1f2937"/><circle cx="20" cy="24" r="7" fill="#1f2937"/>
<rect x="-4" y="-120" width="8" height="120" rx="4" fill="#ea580c">${play('rotate', ([, , angle]) => (angle * 180) / Math.PI)}</rect>
<circle r="4" fill="#fff"/>
</g>
</svg>
`;
}
