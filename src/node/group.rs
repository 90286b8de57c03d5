//! The exports that join and leave a process group. Its collectives are ops.

use super::guarded;
use crate::backend::{collective, recording};
use napi_derive::napi;
use std::time::Duration;

/// Gives this process's rank, and the number of ranks.
#[napi]
pub fn join_by_mpi(libraries: Vec<String>, seconds: f64) -> napi::Result<Vec<u32>> {
    let group = guarded("initProcessGroup", || collective::join_by_mpi(libraries, Duration::from_secs_f64(seconds)))?;
    Ok(vec![group.rank as u32, group.size as u32])
}

#[napi]
pub fn join_at(host: String, port: u16, rank: u32, size: u32, seconds: f64) -> napi::Result<()> {
    guarded("initProcessGroup", || {
        collective::join_at(&host, port, rank as usize, size as usize, Duration::from_secs_f64(seconds)).map(drop)
    })
}

/// Every rank's text. `purpose` names the caller.
#[napi]
pub fn exchange(purpose: String, text: String) -> napi::Result<Vec<String>> {
    guarded(&purpose, || {
        recording::refuse("wait for the other ranks", "Call it outside")?;
        let all = collective::group()?.exchange(&purpose, text.as_bytes())?;
        Ok(all.iter().map(|text| String::from_utf8_lossy(text).into()).collect())
    })
}

#[napi]
pub fn leave_group(is_clean: bool) {
    collective::leave(is_clean);
}
