//! Violations, folded into a bounded number of rows. What finds no room loses its name, never its count.

use foldhash::HashMap;
use quotaline_records::Denials;
use smallvec::SmallVec;

use super::ELLIPSIS;

const MAX_TENANTS: usize = 1000;
/// Beside these, each tenant can have one row for all its other endpoints.
const MAX_NAMED_ROWS: usize = 1000;
const MAX_NAMED_ROWS_OF_A_TENANT: usize = 10;

/// Who was denied where, and by what.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offence<'a> {
    pub domain: &'a str,
    pub tenant: &'a [u8],
    pub endpoint: &'a [u8],
    pub policy: &'a [u8],
}

/// Adding to a row that it has allocates nothing.
#[derive(Clone, Default)]
pub struct Fold {
    /// By the domain, a byte that no text has, and the tenant.
    tenants: HashMap<Box<[u8]>, Tenant>,
    named_rows: usize,
}

#[derive(Clone)]
struct Tenant {
    domain: Box<str>,
    name: Box<[u8]>,
    rows: Vec<Row>,
}

#[derive(Clone)]
struct Row {
    endpoint: Box<[u8]>,
    policy: Box<[u8]>,
    denials: Denials,
}

impl Fold {
    pub fn is_empty(&self) -> bool {
        self.tenants.is_empty()
    }

    pub fn add(&mut self, offence: Offence, denials: Denials) {
        let mut key = SmallVec::<[u8; 256]>::new();
        [offence.domain.as_bytes(), b"\xff", offence.tenant].iter().for_each(|it| key.extend_from_slice(it));
        if let Some(tenant) = self.tenants.get_mut(&key[..]) {
            return tenant.add(offence, denials, &mut self.named_rows);
        }
        if self.tenants.len() >= MAX_TENANTS && offence.tenant != ELLIPSIS.as_bytes() {
            return self.add(Offence { tenant: ELLIPSIS.as_bytes(), ..offence }, denials);
        }
        let mut tenant =
            Tenant { domain: offence.domain.into(), name: offence.tenant.into(), rows: Vec::new() };
        tenant.add(offence, denials, &mut self.named_rows);
        self.tenants.insert(key[..].into(), tenant);
    }

    /// Takes away the counts of an earlier copy of itself. A row that comes to 0 keeps its place.
    pub fn subtract(&mut self, earlier: &Self) {
        for (key, Tenant { rows, .. }) in &earlier.tenants {
            let now = self.tenants.get_mut(key).into_iter().flat_map(|tenant| &mut tenant.rows);
            now.zip(rows).for_each(|(now, earlier)| now.denials.count -= earlier.denials.count);
        }
    }

    /// Those that have counts.
    pub fn rows(&self) -> impl Iterator<Item = (Offence<'_>, &Denials)> {
        self.tenants.values().flat_map(|Tenant { domain, name: tenant, rows }| {
            rows.iter().filter(|row| row.denials.count > 0).map(move |Row { endpoint, policy, denials }| {
                (Offence { domain, tenant, endpoint, policy }, denials)
            })
        })
    }
}

impl Tenant {
    fn add(&mut self, offence: Offence, denials: Denials, named_rows: &mut usize) {
        let Offence { endpoint, policy, .. } = offence;
        let others = ELLIPSIS.as_bytes();
        let has_room = self.rows.len() < MAX_NAMED_ROWS_OF_A_TENANT && *named_rows < MAX_NAMED_ROWS;
        let known = match self.rows.iter().position(|it| *it.endpoint == *endpoint && *it.policy == *policy) {
            None if !has_room => self.rows.iter().position(|it| *it.endpoint == *others),
            known => known,
        };
        match known {
            Some(index) => self.rows[index].denials.add(denials),
            None => {
                *named_rows += usize::from(has_room);
                let endpoint = if has_room { endpoint } else { others };
                self.rows.push(Row { endpoint: endpoint.into(), policy: policy.into(), denials });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(fold: &mut Fold, tenant: &str, endpoint: &str) {
        let (tenant, endpoint) = (tenant.as_bytes(), endpoint.as_bytes());
        let one = Denials { count: 1, ..Denials::default() };
        fold.add(Offence { domain: "api", tenant, endpoint, policy: b"p" }, one);
    }

    fn counts_of(fold: &Fold, tenant: &str) -> Vec<u64> {
        fold.rows().filter(|(it, _)| it.tenant == tenant.as_bytes()).map(|(_, it)| it.count).collect()
    }

    #[test]
    fn a_tenant_that_floods_many_paths_takes_few_rows_and_hides_nobody() {
        let mut fold = Fold::default();
        (0..5000).for_each(|path| add(&mut fold, "loud", &format!("/{path}")));
        add(&mut fold, "quiet", "/a");
        assert_eq!(counts_of(&fold, "loud"), [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 4990]);
        assert!(fold.rows().any(|(it, _)| it.tenant == b"quiet" && it.endpoint == b"/a"));
    }

    #[test]
    fn a_flood_of_tenants_is_bounded_and_loses_no_count() {
        let mut fold = Fold::default();
        (0..30_000).for_each(|call| add(&mut fold, &format!("t{}", call / 10), &format!("/{call}")));
        assert!(fold.rows().count() <= MAX_NAMED_ROWS + MAX_TENANTS + 1);
        assert_eq!(fold.rows().map(|(_, it)| it.count).sum::<u64>(), 30_000);
        assert_eq!(counts_of(&fold, ELLIPSIS), [20_000]);
    }
}
