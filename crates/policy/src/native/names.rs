//! Attribute names as small numbers, so that a call hashes each of its keys once.

use bytes::Bytes;
use foldhash::HashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct AttributeId(u32);

impl AttributeId {
    pub const PATH: Self = Self(0);
    pub const ROUTE: Self = Self(1);
}

const BUILT_IN: [&str; 2] = ["path", "route"];

#[derive(Clone, Debug)]
pub(super) struct Names {
    /// Only those that a policy uses.
    ids: HashMap<Bytes, AttributeId>,
    names: Vec<Bytes>,
}

impl Default for Names {
    fn default() -> Self {
        Self { ids: HashMap::default(), names: BUILT_IN.map(Bytes::from).into() }
    }
}

impl Names {
    pub fn intern(&mut self, name: &str) -> AttributeId {
        if let Some(id) = self.id(name.as_bytes()) {
            return id;
        }
        let index = BUILT_IN.iter().position(|built_in| *built_in == name).unwrap_or_else(|| {
            self.names.push(name.to_owned().into());
            self.names.len() - 1
        });
        let id = AttributeId(index as u32);
        self.ids.insert(self.names[index].clone(), id);
        id
    }

    pub fn id(&self, name: &[u8]) -> Option<AttributeId> {
        self.ids.get(name).copied()
    }

    pub fn name(&self, id: AttributeId) -> &Bytes {
        &self.names[id.0 as usize]
    }

    pub fn text(&self, id: AttributeId) -> String {
        String::from_utf8_lossy(self.name(id)).into_owned()
    }
}
