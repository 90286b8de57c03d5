// Group and batch norm, on x as [examples, positions, channels]. The formulas are those of norm.wgsl.
// Each example's group of `p.members` channels has one statistic. Batch norm has one example, and groups of one.
//
// Forward and backward both take three steps: a summary of each channel in each band of positions, a merger of each
// statistic's summaries, and a pass that writes the result. So x is read twice.

// Forward: a count, a mean, and the sum of squared distances from it. Backward: Σ dy and Σ dy x̂.
alias Summary = vec3f;

var<workgroup> summaries: array<Summary, THREADS>;

// Chan's formula subtracts no large sums from each other.
fn merged(a: Summary, b: Summary) -> Summary {
  if IS_BACKWARD { return a + b; }
  let share = b.x / max(a.x + b.x, 1.0);
  let gap = opaque(b.y - a.y);
  return Summary(a.x + b.x, a.y + gap * share, a.z + b.z + gap * share * a.x * gap);
}

// Gives lane 0 the merger of all `p.lanes`, whose threads are `apart`. The whole workgroup must call it.
fn across_lanes(own: Summary, thread: u32, apart: u32) -> Summary {
  let lane = thread / apart % p.lanes;
  var summary = own;
  for (var half = p.lanes / 2u; half > 0u; half /= 2u) {
    if lane >= half && lane < 2u * half { summaries[thread] = summary; }
    workgroupBarrier();
    if lane < half { summary = merged(summary, summaries[thread + half * apart]); }
  }
  return summary;
}

fn statistic_of(example: u32, channel: u32) -> u32 { return example * p.groups + channel / p.members; }

// Means are measured from a statistic's first element, which keeps their digits however far they are from 0.
fn origin_of(statistic: u32) -> f32 {
  return x(statistic / p.groups * p.positions * p.channels + statistic % p.groups * p.members);
}

fn scale_at(channel: u32) -> f32 { return select(1.0, weight(channel), has_weight); }

fn normalized(at: u32, statistic: u32) -> f32 { return opaque(x(at) - means(statistic)) * inverse_stds(statistic); }

// `partials` has a plane for each part of a summary, and in it a row for each band of each example.
fn summarize_band(group: u32, thread: u32) {
  let across = THREADS / p.lanes;
  let blocks = (p.channels + across - 1u) / across;
  let row = group / blocks;
  let own_channel = group % blocks * across + thread % across;
  let channel = min(own_channel, p.channels - 1u);
  let statistic = statistic_of(row / p.bands, channel);
  let origin = origin_of(statistic);
  let begin = row % p.bands * p.band_length;
  var summary = Summary();
  for (var position = begin + thread / across; position < min(begin + p.band_length, p.positions); position += p.lanes) {
    let at = (row / p.bands * p.positions + position) * p.channels + channel;
    if IS_BACKWARD {
      summary += dy(at) * Summary(1.0, normalized(at, statistic), 0.0);
    } else {
      summary = merged(summary, Summary(1.0, opaque(x(at) - origin), 0.0));
    }
  }
  summary = across_lanes(summary, thread, across);
  if thread < across && own_channel < p.channels {
    for (var part = 0u; part < 3u; part++) { set_partials(part * p.plane + row * p.channels + channel, summary[part]); }
  }
}

// Backward leaves mean(g) and mean(g x̂) in `notes`, and forward what rounding took from the mean.
fn merge_bands(group: u32, thread: u32) {
  let own_statistic = group * (THREADS / p.lanes) + thread / p.lanes;
  let statistic = min(own_statistic, p.statistics - 1u);
  var summary = Summary();
  for (var i = thread % p.lanes; i < p.bands * p.members; i += p.lanes) {
    let channel = statistic % p.groups * p.members + i % p.members;
    let at = (statistic / p.groups * p.bands + i / p.members) * p.channels + channel;
    let of_band = Summary(partials(at), partials(p.plane + at), partials(2u * p.plane + at));
    summary = merged(summary, of_band * scale_at(channel));
  }
  summary = across_lanes(summary, thread, 1u);
  if thread % p.lanes != 0u || own_statistic >= p.statistics { return; }
  let count = f32(p.positions * p.members);
  if IS_BACKWARD {
    set_notes(2u * statistic, Div(summary.x, count));
    set_notes(2u * statistic + 1u, Div(summary.y, count));
  } else {
    let origin = origin_of(statistic);
    let mean = opaque(origin + summary.y);
    let variance = Div(summary.z, count);
    set_means(statistic, mean);
    set_notes(2u * statistic, opaque(origin - mean) + summary.y);
    set_variances(statistic, variance);
    set_inverse_stds(statistic, Div(1.0, Sqrt(variance + p.eps)));
  }
}

fn write_result(at: u32) {
  let channel = at % p.channels;
  let statistic = statistic_of(at / p.channels / p.positions, channel);
  if IS_BACKWARD {
    let slope = dy(at) * scale_at(channel) - notes(2u * statistic) - normalized(at, statistic) * notes(2u * statistic + 1u);
    set_out(at, slope * inverse_stds(statistic));
  } else {
    let gap = opaque(x(at) - means(statistic)) - notes(2u * statistic);
    set_out(at, gap * inverse_stds(statistic) * scale_at(channel) + bias(channel));
  }
}
