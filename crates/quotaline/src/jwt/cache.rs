//! A map from tokens, bounded in bytes, that keeps what is in use.

use foldhash::HashMap;
use parking_lot::RwLock;

/// The map's slot and the value's own allocations.
const OVERHEAD_BYTES: usize = 256;

/// Entries go into the young half. When that is full it becomes the old half, whose entries last only
/// if they are asked for again.
pub struct Cache<V> {
    halves: RwLock<Halves<V>>,
    half_bytes: usize,
}

struct Halves<V> {
    young: HashMap<Box<[u8]>, V>,
    young_bytes: usize,
    old: HashMap<Box<[u8]>, V>,
}

impl<V: Clone> Cache<V> {
    pub fn new(bytes: usize) -> Self {
        let halves = Halves { young: HashMap::default(), young_bytes: 0, old: HashMap::default() };
        Self { halves: RwLock::new(halves), half_bytes: bytes / 2 }
    }

    pub fn get(&self, token: &[u8]) -> Option<V> {
        let halves = self.halves.read();
        if let Some(value) = halves.young.get(token) {
            return Some(value.clone());
        }
        let value = halves.old.get(token)?.clone();
        drop(halves);
        self.insert(token, value.clone());
        Some(value)
    }

    pub fn insert(&self, token: &[u8], value: V) {
        // The value is made from the token, and is no larger.
        let bytes = 2 * token.len() + OVERHEAD_BYTES;
        let mut halves = self.halves.write();
        let forgotten = (halves.young_bytes + bytes > self.half_bytes).then(|| {
            halves.young_bytes = 0;
            let young = std::mem::take(&mut halves.young);
            std::mem::replace(&mut halves.old, young)
        });
        halves.young.insert(token.into(), value);
        halves.young_bytes += bytes;
        // Others need not wait while it is freed.
        drop(halves);
        drop(forgotten);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_what_is_in_use_within_its_bound() {
        let cache = Cache::new(20 * (2 * 4 + OVERHEAD_BYTES));
        cache.insert(b"busy", 0);
        for number in 1..1000_u32 {
            cache.insert(&number.to_be_bytes(), number);
            assert_eq!(cache.get(b"busy"), Some(0));
            let halves = cache.halves.read();
            assert!(halves.young.len() + halves.old.len() <= 20);
        }
        assert_eq!([1_u32, 999].map(|number| cache.get(&number.to_be_bytes())), [None, Some(999)]);
    }
}
