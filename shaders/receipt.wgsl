// The last dispatch of each submission. The count lies behind the fault's record, and comes back with each read.

const SUBMISSIONS = 5;

// Once a submission has been lost, or its parameters have, the count stays behind for good.
fn count_submission(item: u32) {
  if atomicLoad(&fault[SUBMISSIONS]) == p.earlier { atomicStore(&fault[SUBMISSIONS], p.earlier + 1u); }
}
