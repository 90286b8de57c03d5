//! How many threads are worth starting.
//!
//! A kernel ends when its last task does, so a thread on an efficiency core holds the others up more than it helps.

/// The fast processors that this process may run on, within a container's CPU limit.
pub fn usable() -> usize {
    // On Linux this heeds both the affinity mask and the cgroup's quota.
    let allowed = std::thread::available_parallelism().map_or(1, usize::from);
    system::fast_processors().filter(|&count| count > 0).map_or(allowed, |count| count.min(allowed))
}

#[cfg(target_os = "linux")]
mod system {
    use std::fs::read_to_string;
    use std::path::Path;

    pub fn fast_processors() -> Option<usize> {
        // SAFETY: zeros are an empty set, and the call fills no more than the size that it is given.
        let allowed: Vec<_> = unsafe {
            let mut set = std::mem::zeroed();
            let is_known = libc::sched_getaffinity(0, size_of::<libc::cpu_set_t>(), &mut set) == 0;
            (0..8 * size_of::<libc::cpu_set_t>()).filter(|&cpu| is_known && libc::CPU_ISSET(cpu, &set)).collect()
        };
        fast_among(&allowed, Path::new("/sys/devices"))
    }

    /// Intel's hybrid processors list their performance cores. Arm's rate each core, and the little ones under half.
    fn fast_among(allowed: &[usize], devices: &Path) -> Option<usize> {
        if let Ok(list) = read_to_string(devices.join("cpu_core/cpus")) {
            let ranges = list.trim().split(',').map(|range| {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                Some(first.parse().ok()?..=last.parse().ok()?)
            });
            let ranges: Vec<_> = ranges.collect::<Option<_>>()?;
            return Some(allowed.iter().filter(|&cpu| ranges.iter().any(|range| range.contains(cpu))).count());
        }
        let capacity = |cpu| read_to_string(devices.join(format!("system/cpu/cpu{cpu}/cpu_capacity"))).ok();
        let capacities: Vec<u32> =
            allowed.iter().map(|cpu| capacity(cpu)?.trim().parse().ok()).collect::<Option<_>>()?;
        let largest = capacities.iter().max()?;
        Some(capacities.iter().filter(|&capacity| 2 * capacity > *largest).count())
    }

    #[test]
    fn efficiency_cores_do_not_count() {
        let machine = |files: &[(String, &str)]| {
            let folder = tempfile::tempdir().unwrap();
            for (name, text) in files {
                std::fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
                std::fs::write(folder.path().join(name), text).unwrap();
            }
            [&[0, 1, 2, 3, 4, 5][..], &[0, 1]].map(|allowed| fast_among(allowed, folder.path()))
        };
        assert_eq!(machine(&[]), [None, None]);
        assert_eq!(machine(&[("cpu_core/cpus".into(), "1-3,5\n")]), [Some(4), Some(1)]);
        let capacities = ["414\n", "414\n", "414\n", "718\n", "1024\n", "1024\n"].into_iter().enumerate();
        let files: Vec<_> = capacities.map(|(cpu, text)| (format!("system/cpu/cpu{cpu}/cpu_capacity"), text)).collect();
        assert_eq!(machine(&files), [Some(3), Some(2)]);
    }
}

#[cfg(target_os = "macos")]
mod system {
    use std::ffi::CString;

    /// Levels go by name, since the second is not always the efficiency cores.
    pub fn fast_processors() -> Option<usize> {
        let number = |name: &str| Some(u32::from_ne_bytes(setting(name)?.try_into().ok()?) as usize);
        let is_fast = |level: &usize| {
            *level == 0 || setting(&format!("hw.perflevel{level}.name")).is_some_and(|name| !name.starts_with(b"Eff"))
        };
        let levels = (0..number("hw.nperflevels")?).filter(is_fast);
        levels.map(|level| number(&format!("hw.perflevel{level}.logicalcpu"))).sum()
    }

    fn setting(name: &str) -> Option<Vec<u8>> {
        let (name, mut value) = (CString::new(name).ok()?, [0u8; 64]);
        let mut length = value.len();
        // SAFETY: the call writes no more than `length` bytes, and is given nothing to set.
        let status = unsafe {
            libc::sysctlbyname(name.as_ptr(), value.as_mut_ptr().cast(), &mut length, std::ptr::null_mut(), 0)
        };
        (status == 0).then(|| value[..length].to_vec())
    }
}

#[cfg(windows)]
mod system {
    use windows_sys::Win32::System::SystemInformation::{
        GetSystemCpuSetInformation, SYSTEM_CPU_SET_INFORMATION as Entry,
    };

    /// Those of the highest class, which is the fastest.
    pub fn fast_processors() -> Option<usize> {
        let (mut entries, mut bytes) = (vec![Entry::default(); 4096], 0);
        let room = size_of_val(&entries[..]) as u32;
        // SAFETY: the call writes no more than `room` bytes.
        let status =
            unsafe { GetSystemCpuSetInformation(entries.as_mut_ptr(), room, &mut bytes, std::ptr::null_mut(), 0) };
        entries.truncate(bytes as usize / size_of::<Entry>());
        if status == 0 || entries.iter().any(|entry| entry.Size as usize != size_of::<Entry>()) {
            return None;
        }
        // SAFETY: the union has this one member.
        let classes = entries.iter().map(|entry| unsafe { entry.Anonymous.CpuSet.EfficiencyClass });
        let highest = classes.clone().max()?;
        Some(classes.filter(|&class| class == highest).count())
    }
}

#[cfg(not(any(target_os = "linux", target_os = "macos", windows)))]
mod system {
    pub fn fast_processors() -> Option<usize> {
        None
    }
}
