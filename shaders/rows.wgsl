// For kernels in which `lanes` neighbouring threads share each row of a matrix.

// A thread visits `first`, `first + lanes` and so on, below `end`. Past the last row it visits nothing.
struct Row { number: u32, start: u32, first: u32, end: u32, is_leader: bool }

var<workgroup> of_threads: array<f32, THREADS>;

fn row_of(group: u32, thread: u32) -> Row {
  let number = group * (THREADS / p.lanes) + thread / p.lanes;
  let start = min(number, p.rows - 1u) * p.width;
  let end = select(0u, start + p.width, number < p.rows);
  return Row(min(number, p.rows - 1u), start, start + thread % p.lanes, end, number < p.rows && thread % p.lanes == 0u);
}

fn combined(a: f32, b: f32, takes_max: bool) -> f32 { return select(a + b, select(a, b, b > a), takes_max); }

// Gives all of a row's threads the same result. The whole workgroup must call it.
fn across_row(value: f32, thread: u32, takes_max: bool) -> f32 {
  workgroupBarrier();
  of_threads[thread] = value;
  for (var half = p.lanes / 2u; half > 0u; half /= 2u) {
    workgroupBarrier();
    if thread % p.lanes < half { of_threads[thread] = combined(of_threads[thread], of_threads[thread + half], takes_max); }
  }
  workgroupBarrier();
  return of_threads[thread - thread % p.lanes];
}

fn row_sum(value: f32, thread: u32) -> f32 { return across_row(value, thread, false); }

fn row_mean(value: f32, thread: u32) -> f32 { return Div(row_sum(value, thread), f32(p.width)); }
