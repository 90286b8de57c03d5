//! Replacing a file so that a kill, a power cut or a full disk leaves either the old one or the new one, whole.

use crate::error::Result;
use std::cell::RefCell;
use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io::{BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use tempfile::NamedTempFile;

const DRAFT_SUFFIX: &str = ".weft-draft";
const MAX_DRAFT_ATTEMPTS: usize = 100;
const MAX_LINKS: usize = 40;
/// How long to wait for another program to let go of a file.
const PATIENCE: Duration = Duration::from_secs(3);

thread_local! {
    static SWEPT_FOLDERS: RefCell<HashSet<PathBuf>> = RefCell::default();
}

/// Has `fill` write a draft beside `path`, syncs it, and renames it into place.
pub fn write(path: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let path = follow_links(path)?;
    let permissions = permissions_to_keep(&path)?;
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    ensure!(folder.is_dir(), "the folder {} does not exist. Create it first", folder.display());
    // Only once, or filling a folder with many small files would take quadratic time.
    if SWEPT_FOLDERS.with_borrow_mut(|swept| swept.insert(folder.to_owned())) {
        remove_abandoned_drafts(folder);
    }

    // Dropping the draft, as any error below does, deletes it.
    let mut draft = create_locked_draft(folder)?;
    if let Some(permissions) = permissions {
        draft.as_file().set_permissions(permissions)?;
    }
    let mut writer = BufWriter::new(draft.as_file());
    fill(&mut writer)?;
    writer.into_inner().map_err(|error| error.into_error())?.sync_all()?;
    replace(draft.path(), &path)?;
    draft.disable_cleanup(true);
    sync_folder(folder)
}

/// Renames `draft` over `path`. On Windows, std's rename takes long paths and replaces a file that Node has open, which
/// neither Node's nor tempfile's does. Other programs, such as virus scanners, can still hold it up.
pub fn replace(draft: &Path, path: &Path) -> Result<()> {
    const SHARING_VIOLATION: i32 = 32;
    let is_held = |error: &std::io::Error| {
        cfg!(windows)
            && (error.kind() == ErrorKind::PermissionDenied || error.raw_os_error() == Some(SHARING_VIOLATION))
    };
    let start = Instant::now();
    loop {
        match fs::rename(draft, path) {
            Err(error) if is_held(&error) && start.elapsed() < PATIENCE => std::thread::sleep(PATIENCE / 100),
            Err(error) if is_held(&error) => {
                bail!("it cannot be replaced, and is as it was: {error} Close any program that has it open")
            }
            outcome => return Ok(outcome?),
        }
    }
}

/// The lock tells other writers that the draft is in use. Where locks do not work, theirs fail too, and they leave it.
fn create_locked_draft(folder: &Path) -> Result<NamedTempFile> {
    for _ in 0..MAX_DRAFT_ATTEMPTS {
        let draft = tempfile::Builder::new().suffix(DRAFT_SUFFIX).make_in(folder, |name| File::create_new(name))?;
        // Until it is locked, another writer can take it for abandoned and remove it.
        if !matches!(draft.as_file().try_lock(), Err(TryLockError::WouldBlock)) && draft.path().exists() {
            return Ok(draft);
        }
    }
    bail!("another program keeps locking or removing new files in {}", folder.display())
}

/// Renaming over a symbolic link would replace the link, not the file that it names.
fn follow_links(path: &Path) -> Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(target) = fs::read_link(&path) else { return Ok(path) };
        path.pop();
        path.push(target);
    }
    bail!("its symbolic links form a loop")
}

fn permissions_to_keep(path: &Path) -> Result<Option<fs::Permissions>> {
    let metadata = match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        found => found?,
    };
    ensure!(metadata.is_file(), "needs a file's path, got a {}", if metadata.is_dir() { "folder" } else { "device" });
    // A rename checks only the folder's permissions, so the file's are checked here.
    ensure!(!metadata.permissions().readonly(), "the file is read-only");
    if cfg!(unix) {
        File::options().append(true).open(path)?;
    }
    Ok(Some(metadata.permissions()))
}

/// A killed writer leaves its draft behind, unlocked.
fn remove_abandoned_drafts(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().ends_with(DRAFT_SUFFIX)
            && entry.metadata().is_ok_and(|metadata| metadata.is_file())
            && let Ok(draft) = File::open(entry.path())
            && draft.try_lock().is_ok()
        {
            // The lock is held until the file is gone, which `create_locked_draft` relies on.
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// Makes the rename durable. Windows, and some network file systems, cannot sync a folder.
fn sync_folder(folder: &Path) -> Result<()> {
    use ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    match File::open(folder).and_then(|folder| folder.sync_all()) {
        Err(error) if !matches!(error.kind(), InvalidInput | PermissionDenied | Unsupported) => Err(error.into()),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write_text(path: &Path, text: &str) -> Result<()> {
        write(path, |file| Ok(file.write_all(text.as_bytes())?))
    }

    #[test]
    fn a_failed_write_keeps_the_old_file_and_leaves_no_draft() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        write_text(&path, "old").unwrap();
        let failed = write(&path, |file| {
            file.write_all(&[0; 100_000])?;
            bail!("the disk is full")
        });
        assert!(failed.is_err());
        assert_eq!(fs::read_to_string(&path).unwrap(), "old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_writer_removes_abandoned_drafts_but_not_one_in_use() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(format!("abandoned{DRAFT_SUFFIX}")), "half").unwrap();
        fs::write(folder.path().join(format!("empty{DRAFT_SUFFIX}")), "").unwrap();
        write(&folder.path().join("outer"), |file| {
            remove_abandoned_drafts(folder.path());
            file.write_all(&[0; 100_000])?;
            remove_abandoned_drafts(folder.path());
            Ok(())
        })
        .unwrap();
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
