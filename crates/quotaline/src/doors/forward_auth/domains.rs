//! Each domain's forward-auth settings, made ready for use and kept in step with the rules.

use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use foldhash::HashMap;
use http::{HeaderMap, HeaderName};
use quotaline_policy::forward_auth::{ForwardAuth, Part};
use quotaline_policy::{Domain, stand_in_key};

use crate::jwt::{Claims, Verifier};
use crate::limiter::Limiter;

const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Domains(ArcSwap<HashMap<String, Arc<Mapping>>>);

pub struct Mapping {
    pub settings: Arc<ForwardAuth>,
    /// The attributes that come from headers.
    pub headers: Vec<(String, HeaderName)>,
    /// The attributes that come from claims, in the verifier's order, each with the key of its stand-in.
    pub claims: Vec<(String, Vec<u8>)>,
    /// The header that holds the token, and what checks it.
    tokens: Option<(HeaderName, Arc<Verifier>)>,
}

impl Domains {
    /// Keys are fetched ahead of need and renewed for as long as the result lives.
    pub fn start(limiter: &Arc<Limiter>) -> Arc<Self> {
        let domains = Arc::<Self>::default();
        tokio::spawn(Self::keep_up(Arc::downgrade(&domains), Arc::clone(limiter)));
        domains
    }

    async fn keep_up(this: Weak<Self>, limiter: Arc<Limiter>) {
        while this.upgrade().map(|this| this.follow(&limiter)).is_some() {
            tokio::time::sleep(UPKEEP_INTERVAL).await;
        }
    }

    fn follow(&self, limiter: &Limiter) {
        let snapshot = limiter.snapshot();
        let rules = snapshot.rules();
        for domain in rules.domains().filter(|domain| domain.settings().forward_auth.jwt.is_some()) {
            self.mapping(domain).tokens.iter().for_each(|(_, verifier)| verifier.refresh());
        }
        let exists = |name: &String| rules.domain(name.as_bytes()).is_some();
        if !self.0.load().keys().all(exists) {
            self.0.rcu(|all| {
                let mut all = HashMap::clone(all);
                all.retain(|name, _| exists(name));
                all
            });
        }
    }

    pub fn mapping(&self, domain: &Domain) -> Arc<Mapping> {
        loop {
            let all = self.0.load();
            let known = all.get(domain.name());
            if let Some(known) = known.filter(|it| Arc::ptr_eq(&it.settings, &domain.settings().forward_auth))
            {
                return Arc::clone(known);
            }
            let mut changed = HashMap::clone(&all);
            changed.insert(domain.name().into(), Arc::new(Mapping::new(domain, known.map(Arc::as_ref))));
            // Whoever loses a race takes the winner's, so that the keys are fetched once.
            self.0.compare_and_swap(&*all, Arc::new(changed));
        }
    }
}

impl Mapping {
    /// It takes over the keys and the verified tokens of `old`, if they still hold.
    fn new(domain: &Domain, old: Option<&Self>) -> Self {
        let settings = Arc::clone(&domain.settings().forward_auth);
        let header = |name: &str| HeaderName::try_from(name).expect("checked with the rules");
        let (mut headers, mut claims, mut claim_names) = (Vec::new(), Vec::new(), Vec::new());
        for (attribute, part) in &settings.attributes {
            match part {
                Part::Header(name) => headers.push((attribute.clone(), header(name))),
                Part::Claim(name) => {
                    claims.push((attribute.clone(), stand_in_key(attribute)));
                    claim_names.push(name.clone());
                }
                Part::Method | Part::Path | Part::Host | Part::Address => {}
            }
        }
        let tokens = settings.jwt.as_ref().map(|jwt| {
            let verifier = match old.and_then(|old| old.tokens.as_ref()) {
                Some((_, verifier)) if verifier.is_for(jwt, &claim_names) => Arc::clone(verifier),
                _ => Arc::new(Verifier::new(domain.name(), jwt, claim_names)),
            };
            (header(&jwt.header), verifier)
        });
        Self { settings, headers, claims, tokens }
    }

    /// `None` for an anonymous caller.
    pub async fn claims(&self, headers: &HeaderMap) -> Option<Arc<Claims>> {
        let (header, verifier) = self.tokens.as_ref()?;
        let value = headers.get(header)?.as_bytes();
        let token = match value.split_at_checked("bearer ".len()) {
            Some((scheme, token)) if scheme.trim_ascii_end().eq_ignore_ascii_case(b"bearer") => token,
            _ => value,
        };
        verifier.verify(token.trim_ascii(), jsonwebtoken::get_current_timestamp()).await
    }
}
