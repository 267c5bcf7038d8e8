//! The file of saved counters.
//!
//! ```text
//! "quotaline counters\n"  version: u32  record*  BLAKE3 of all that precedes: 32 bytes
//! ```
//!
//! The version is little-endian. Records are the engine's own, and each knows its length.

use std::io::{self, Write};

const MAGIC: &[u8] = b"quotaline counters\n";
const VERSION: u32 = 1;
/// Hashing and writing are both far quicker in large pieces.
const CHUNK_BYTES: usize = 64 * 1024;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    #[error("it is not a file of saved counters")]
    Foreign,
    #[error("it has format version {0}, and this release reads version {VERSION}")]
    Version(u32),
    #[error("it is damaged: its checksum does not match")]
    Checksum,
    #[error("it is damaged: it holds a malformed counter")]
    Record,
}

/// `encode` appends one item's record to the buffer that it is given.
pub fn write<T>(
    out: &mut impl Write,
    items: impl IntoIterator<Item = T>,
    encode: impl Fn(&T, &mut Vec<u8>),
) -> io::Result<()> {
    let mut checksum = blake3::Hasher::new();
    let mut chunk = [MAGIC, &VERSION.to_le_bytes()].concat();
    for item in items {
        encode(&item, &mut chunk);
        if chunk.len() >= CHUNK_BYTES {
            checksum.update(&chunk);
            out.write_all(&chunk)?;
            chunk.clear();
        }
    }
    checksum.update(&chunk);
    chunk.extend(checksum.finalize().as_bytes());
    out.write_all(&chunk)
}

/// All of the file's items or none. `decode` takes one record from the front of its input.
pub fn read<T>(file: &[u8], decode: impl Fn(&mut &[u8]) -> Option<T>) -> Result<Vec<T>, Unreadable> {
    let after_magic = file.strip_prefix(MAGIC).ok_or(Unreadable::Foreign)?;
    let (version, rest) = after_magic.split_first_chunk().ok_or(Unreadable::Checksum)?;
    let version = u32::from_le_bytes(*version);
    if version != VERSION {
        return Err(Unreadable::Version(version));
    }
    let (mut records, checksum) =
        rest.split_last_chunk::<{ blake3::OUT_LEN }>().ok_or(Unreadable::Checksum)?;
    if blake3::hash(&file[..file.len() - blake3::OUT_LEN]) != *checksum {
        return Err(Unreadable::Checksum);
    }
    let mut items = Vec::new();
    while !records.is_empty() {
        items.push(decode(&mut records).ok_or(Unreadable::Record)?);
    }
    Ok(items)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file_of(records: &[[u8; 3]]) -> Vec<u8> {
        let mut file = Vec::new();
        write(&mut file, records, |record, out| out.extend(**record)).unwrap();
        file
    }

    fn records_of(file: &[u8]) -> Result<Vec<[u8; 3]>, Unreadable> {
        read(file, |input| input.split_off(..3)?.try_into().ok())
    }

    #[test]
    fn reads_back_what_it_wrote_across_chunks() {
        for count in [0, 1, CHUNK_BYTES] {
            let records: Vec<_> = (0..count).map(|n| [n as u8, (n >> 8) as u8, 7]).collect();
            assert_eq!(records_of(&file_of(&records)).unwrap(), records);
        }
    }

    #[test]
    fn notices_any_cut_and_any_changed_byte() {
        let file = file_of(&[*b"one", *b"two"]);
        for at in 0..file.len() {
            assert!(records_of(&file[..at]).is_err(), "cut at {at}");
            let mut changed = file.clone();
            changed[at] ^= 1;
            assert!(records_of(&changed).is_err(), "changed at {at}");
        }
    }

    #[test]
    fn tells_a_later_version_from_damage() {
        let mut file = file_of(&[]);
        file[MAGIC.len()] = 2;
        assert_eq!(records_of(&file), Err(Unreadable::Version(2)));
    }
}
