//! Finds and reads the files under some paths.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

/// The most that all files together may hold: over half a million policies.
const MAX_BYTES: u64 = 64 << 20;
/// The most files and folders. A path with more is not a folder of rules.
const MAX_ENTRIES: usize = 50_000;

/// What editors, merge tools and package managers leave beside a file, and notes for people.
const SKIPPED_EXTENSIONS: &[&str] = &[
    "bak",
    "backup",
    "disabled",
    "dpkg-dist",
    "dpkg-new",
    "dpkg-old",
    "md",
    "old",
    "orig",
    "rej",
    "rpmnew",
    "rpmsave",
    "save",
    "swo",
    "swp",
    "swx",
    "tmp",
];

#[derive(Clone, Debug, PartialEq)]
pub struct RuleFile {
    /// As the user would name it.
    pub path: PathBuf,
    pub content: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Unreadable {
    pub path: PathBuf,
    pub cause: String,
}

/// What some paths held at one moment.
#[derive(Clone, Debug, Default)]
pub struct Scan {
    pub files: Vec<RuleFile>,
    pub unreadable: Vec<Unreadable>,
    /// Every file and folder that was read, with links resolved. None is read twice, which also ends loops.
    pub(super) visited: BTreeSet<PathBuf>,
    /// The folders in which a change could alter this scan, with links resolved.
    pub(super) folders: BTreeSet<PathBuf>,
    bytes: u64,
    entries: usize,
    takes_pipes: bool,
}

impl Scan {
    /// A scan that will not be repeated, and so can also be given a pipe, such as `/dev/stdin`.
    pub fn single() -> Self {
        Self { takes_pipes: true, ..Self::default() }
    }

    /// Reads a file, or a folder with all below it in order of name.
    pub fn add(&mut self, path: &Path) {
        if self.takes_pipes && fs::metadata(path).is_ok_and(|it| it.file_type().is_fifo()) {
            return self.read_file(path).unwrap_or_else(|error| self.fail(path, &error));
        }
        self.note_folders_above(path);
        self.visit(path);
    }

    /// Like [`Self::add`], for a path that must not be a folder.
    pub fn add_file(&mut self, path: &Path) {
        if path.is_dir() {
            self.fail(path, &io::Error::other("it is a folder; give folders to --rules"));
        } else {
            self.add(path);
        }
    }

    pub(super) fn same_content(&self, other: &Self) -> bool {
        self.files == other.files && self.unreadable == other.unreadable
    }

    /// A path changes when it is replaced in its folder, and when a link on the way to it is.
    fn note_folders_above(&mut self, path: &Path) {
        let Ok(path) = std::path::absolute(path) else { return };
        let replaceable = path.ancestors().filter(|it| *it == path || it.is_symlink());
        self.folders.extend(replaceable.filter_map(|it| it.parent()?.canonicalize().ok()));
    }

    fn visit(&mut self, path: &Path) {
        if let Err(error) = self.try_visit(path) {
            self.fail(path, &error);
        }
    }

    fn try_visit(&mut self, path: &Path) -> io::Result<()> {
        let kind = fs::metadata(path)?.file_type();
        if !kind.is_dir() && !kind.is_file() {
            return Err(io::Error::other("it is a pipe, socket or device, which could not be read again"));
        }
        let real = path.canonicalize()?;
        if !self.visited.insert(real.clone()) {
            return Ok(());
        }
        if kind.is_dir() {
            self.folders.insert(real);
            self.read_folder(path)
        } else {
            self.folders.extend(real.parent().map(Path::to_owned));
            self.read_file(path)
        }
    }

    fn read_folder(&mut self, path: &Path) -> io::Result<()> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(path)? {
            self.entries += 1;
            if self.entries > MAX_ENTRIES {
                return Err(io::Error::other(format!("rule folders may hold {MAX_ENTRIES} entries in all")));
            }
            entries.push(entry?.path());
        }
        entries.sort();
        for entry in entries.iter().filter(|entry| !is_skipped(entry)) {
            if self.entries > MAX_ENTRIES || self.bytes > MAX_BYTES {
                break;
            }
            self.visit(entry);
        }
        Ok(())
    }

    fn read_file(&mut self, path: &Path) -> io::Result<()> {
        let mut content = Vec::new();
        File::open(path)?.take(MAX_BYTES.saturating_sub(self.bytes) + 1).read_to_end(&mut content)?;
        self.bytes += content.len() as u64;
        if self.bytes > MAX_BYTES {
            return Err(io::Error::other(format!("rule files may hold {} MiB in all", MAX_BYTES >> 20)));
        }
        self.files.push(RuleFile { path: path.into(), content });
        Ok(())
    }

    fn fail(&mut self, path: &Path, error: &io::Error) {
        self.unreadable.push(Unreadable { path: path.into(), cause: error.to_string() });
    }
}

/// Dot entries include Kubernetes' `..data`, which holds the same files once more.
fn is_skipped(entry: &Path) -> bool {
    let name = entry.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.starts_with(['.', '#'])
        || name.ends_with('~')
        || name.rsplit_once('.').is_some_and(|(_, extension)| SKIPPED_EXTENSIONS.contains(&extension))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn folder_with(names: &[&str]) -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        for name in names {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, name).unwrap();
        }
        folder
    }

    fn scan(paths: &[&Path]) -> Scan {
        let mut scan = Scan::default();
        paths.iter().for_each(|path| scan.add(path));
        scan
    }

    fn contents(scan: &Scan) -> Vec<&str> {
        scan.files.iter().map(|file| str::from_utf8(&file.content).unwrap()).collect()
    }

    #[test]
    fn reads_folders_in_order_without_what_editors_leave() {
        let skipped = [".a.toml.swp", "a.toml~", "#a.toml#", "a.toml.BAK", "README.md", ".git/config"];
        let folder = folder_with(&[&skipped[..], &["b.yaml", "a.toml", "team/c"]].concat());
        assert_eq!(contents(&scan(&[folder.path()])), ["a.toml", "b.yaml", "team/c"]);
        assert_eq!(contents(&scan(&[&folder.path().join("a.toml~")])), ["a.toml~"]);
    }

    #[test]
    fn reads_each_file_once_however_it_is_reached() {
        let folder = folder_with(&["a.toml"]);
        symlink(".", folder.path().join("loop")).unwrap();
        symlink("a.toml", folder.path().join("link.toml")).unwrap();
        let scan = scan(&[folder.path(), &folder.path().join("a.toml")]);
        assert_eq!(contents(&scan), ["a.toml"]);
        assert_eq!(scan.unreadable, []);
    }

    #[test]
    fn reports_every_path_that_it_cannot_read() {
        let folder = folder_with(&[]);
        symlink("self", folder.path().join("self")).unwrap();
        let _socket = std::os::unix::net::UnixListener::bind(folder.path().join("pipe")).unwrap();
        File::create(folder.path().join("vast")).unwrap().set_len(MAX_BYTES + 1).unwrap();
        let scan = scan(&[folder.path(), &folder.path().join("absent")]);
        let causes = ["a pipe", "symbolic links", "64 MiB", "No such file"];
        assert_eq!(scan.unreadable.len(), causes.len());
        for (unreadable, cause) in scan.unreadable.iter().zip(causes) {
            assert!(unreadable.cause.contains(cause), "{unreadable:?}");
        }
    }
}
