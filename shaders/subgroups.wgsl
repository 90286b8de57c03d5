// Takes the place of `main` in shaders that use subgroups, and of `across_row` where a whole workgroup shares a row.

// This thread's subgroup, how many there are, and the thread's index in its own.
var<private> subgroup: vec3u;

@compute @workgroup_size(THREADS) fn main(
  @builtin(workgroup_id) group_id: vec3u, @builtin(local_invocation_index) thread: u32,
  @builtin(subgroup_id) own: u32, @builtin(num_subgroups) count: u32, @builtin(subgroup_invocation_id) member: u32,
) {
  subgroup = vec3(own, count, member);
  let group = p.first_group + group_id.y * p.grid_width + group_id.x;
  if group < p.end_group { work(group, thread); }
}

fn across_row(value: f32, thread: u32, takes_max: bool) -> f32 {
  let of_subgroup = select(subgroupAdd(value), subgroupMax(value), takes_max);
  workgroupBarrier();
  if subgroup.z == 0u { of_threads[subgroup.x] = of_subgroup; }
  workgroupBarrier();
  var result = of_threads[0];
  for (var i = 1u; i < subgroup.y; i++) { result = combined(result, of_threads[i], takes_max); }
  return result;
}
