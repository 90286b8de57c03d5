//! Keeps compiled kernels on disk, so that only a program's first run waits for NVRTC.
//!
//! A file is a checksum, the whole key, then the code. It appears under its name in one step, so other processes see
//! all of it or none. One that is damaged or belongs to another key is a miss. Disk errors are ignored.

use crate::error::Result;
use std::hash::{DefaultHasher, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

pub fn folder() -> Option<PathBuf> {
    let setting = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let user_cache = || setting("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    Some(setting("WEFT_CACHE_DIR").or_else(|| Some(user_cache()?.join("weft")))?.join("cuda"))
}

/// What is stored for `key`, or else what `make` gives, which is then stored.
pub fn get_or_make(folder: &Path, key: &str, make: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    let path = folder.join(format!("{:016x}", hash(key.as_bytes())));
    // A zero byte ends the key, which cannot contain one.
    let header = [key.as_bytes(), &[0]].concat();
    if let Some(code) = read(&path, &header) {
        return Ok(code);
    }
    let code = make()?;
    let _ = write(folder, &path, &[&header[..], &code].concat());
    Ok(code)
}

fn hash(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}

fn read(path: &Path, header: &[u8]) -> Option<Vec<u8>> {
    let file = fs::read(path).ok()?;
    let (checksum, contents) = file.split_first_chunk()?;
    contents.strip_prefix(header).filter(|_| u64::from_le_bytes(*checksum) == hash(contents)).map(<[u8]>::to_vec)
}

fn write(folder: &Path, path: &Path, contents: &[u8]) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&hash(contents).to_le_bytes())?;
    file.write_all(contents)?;
    file.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fetch(folder: &Path, key: &str, fresh: &[u8]) -> Vec<u8> {
        get_or_make(folder, key, || Ok(fresh.to_vec())).unwrap()
    }

    #[test]
    fn keeps_code_by_key() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(fetch(folder.path(), "a", b"first"), b"first");
        assert_eq!(fetch(folder.path(), "a", b"second"), b"first");
        assert_eq!(fetch(folder.path(), "b", b"third"), b"third");
    }

    #[test]
    fn a_file_that_is_cut_short_or_changed_anywhere_is_made_again() {
        let folder = tempfile::tempdir().unwrap();
        fetch(folder.path(), "key", b"old code");
        let path = folder.path().read_dir().unwrap().next().unwrap().unwrap().path();
        let whole = fs::read(&path).unwrap();
        for at in 0..whole.len() {
            let mut changed = whole.clone();
            changed[at] ^= 1;
            for damaged in [&whole[..at], &changed] {
                fs::write(&path, damaged).unwrap();
                assert_eq!(fetch(folder.path(), "key", b"new code"), b"new code");
                assert_eq!(fetch(folder.path(), "key", b"unused"), b"new code");
            }
        }
    }

    #[test]
    fn racing_writers_each_get_whole_code() {
        let (folder, code) = (tempfile::tempdir().unwrap(), vec![7; 100_000]);
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| (0..20).for_each(|key| assert!(fetch(folder.path(), &key.to_string(), &code) == code)));
            }
        });
        assert_eq!(folder.path().read_dir().unwrap().count(), 20);
    }

    #[test]
    fn a_folder_that_cannot_be_made_is_no_cache() {
        let file = tempfile::NamedTempFile::new().unwrap();
        assert_eq!(fetch(&file.path().join("cache"), "key", b"code"), b"code");
    }
}
