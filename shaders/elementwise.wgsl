// The Map and Reduce kernels, around a generated `evaluate`. It takes each track's offset, and gives the program's
// results. The first tracks are the outputs.

// Every input is read before any output is written, so an output may be an input too.
fn map(item: u32) {
  let at = walk(item);
  store_results(at, evaluate(at));
}

// ---- Reduce has no atomics, so the order of a sum depends only on the shape and layout.
//
// `kept` loops over the outputs, and `reduced` the elements that each is made from. `lanes` threads share an output, and so
// do `chunks` workgroups, each of which then leaves a partial result.

const SUM = 0u;
const PRODUCT = 1u;
const MAX = 2u;
const MIN = 3u;
const ARG_MAX = 4u;
const ARG_MIN = 5u;

struct State { value: Number, position: u32 }

var<workgroup> states: array<State, THREADS>;

fn first_value() -> Number {
  if OP == MAX || OP == ARG_MAX { return lowest(); }
  if OP == MIN || OP == ARG_MIN { return highest(); }
  return truth(OP == PRODUCT);
}

fn beats(a: Number, b: Number) -> bool {
  return select(less(a, b), less(b, a), OP == ARG_MAX) || (is_nan(a) && !is_nan(b));
}

fn merged(a: State, b: State) -> State {
  if OP == SUM { return State(Add(a.value, b.value), 0u); }
  if OP == PRODUCT { return State(Mul(a.value, b.value), 0u); }
  if OP == MAX { return State(Max(a.value, b.value), 0u); }
  if OP == MIN { return State(Min(a.value, b.value), 0u); }
  if beats(b.value, a.value) || (!beats(a.value, b.value) && b.position < a.position) { return b; }
  return a;
}

fn reduce(group: u32, thread: u32) {
  // Neighbouring threads read neighbouring memory.
  let owners = THREADS / p.lanes;
  let apart = select(owners, 1u, p.along_rows != 0u);
  let lane = thread / apart % p.lanes;
  let output = group / p.chunks * owners + select(thread % owners, thread / p.lanes, p.along_rows != 0u);
  let begin = group % p.chunks * p.chunk_length;
  let end = select(0u, min(begin + p.chunk_length, p.length), output < p.outputs);

  let first = kept(output);
  var state = State(first_value(), begin);
  for (var step = begin + lane; step < end; step += p.lanes) {
    var at = reduced(step);
    for (var track = 0u; track < TRACKS; track++) { at[track] += first[track]; }
    state = merged(state, State(evaluate(at)[0], step));
  }
  for (var half = p.lanes / 2u; half > 0u; half /= 2u) {
    // Each lane writes once, in its last round.
    if lane >= half && lane < 2u * half { states[thread] = state; }
    workgroupBarrier();
    if lane < half { state = merged(state, states[thread + half * apart]); }
  }
  if lane == 0u && output < p.outputs {
    let out_at = first[0] * p.chunks + group % p.chunks;
    set_values(out_at, state.value);
    set_positions(out_at, Int(state.position, 0u));
  }
}
